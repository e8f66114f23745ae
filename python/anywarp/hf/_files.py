"""A checkpoint's safetensors files, from which tensors are read one at a time."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from .. import Error

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise Error(f"{path} is not JSON: {error}") from None


def shards(folder: Path) -> dict[str, str]:
    """Each file's name, and a tensor that it should hold. As in transformers, one file goes before an index."""
    if (folder / SINGLE).exists() or not (folder / INDEX).exists():
        return {SINGLE: "the weights"}
    return {file: name for name, file in reversed(read_json(folder / INDEX)["weight_map"].items())}


def _truncated(path: Path) -> list[str]:
    """The tensors that end past the file's end, in order. safetensors refuses such a file without naming any."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        data_size = path.stat().st_size - 8 - header_size
        try:
            header = json.loads(file.read(header_size)) if data_size >= 0 else {}
        except ValueError:
            return []
    ends = {name: own["data_offsets"][1] for name, own in header.items() if "data_offsets" in own}
    return sorted((name for name in ends if ends[name] > data_size), key=ends.__getitem__)


class Tensors(Mapping[str, Tensor]):
    def __init__(self, folder: Path) -> None:
        self._files: dict[str, Any] = {}
        for name, holds in shards(folder).items():
            path = folder / name
            if not path.is_file():
                raise Error(f"{path} is missing, and with it {holds}; anywarp reads only safetensors")
            try:
                # Mapped pages would count as a second copy of the model until the file is closed.
                file = safe_open(path, "pt", backend="pread")
            except SafetensorError as error:
                if lost := _truncated(path):
                    raise Error(f"{path} is truncated within {lost[0]}; download it again") from None
                raise Error(f"{path}, which should hold {holds}, is not a whole safetensors file: {error}") from None
            self._files.update(dict.fromkeys(file.keys(), file))

    def __getitem__(self, name: str) -> Tensor:
        return self._files[name].get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._files  # Mapping's own would read the tensor.

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
