"""Linear layers, norms and feed-forward blocks. Each is made from transformers' module and the checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Optional

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from .. import Error, add_norm, fp8_gemm, gated_linear, linear, quant_gemm, quantize_fp8
from ..checkpoints import QuantisedWeight
from ._formats import Matrix, shape_of
from ._weights import Weights, joined

# From transformers' names.
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}

# Up to this many rows quant_gemm reads the weights once, and rounding the activations would only add a launch.
MOST_ROWS_IN_HALF = 64


def activation_of(config: Any, key: str) -> str:
    name = getattr(config, key)
    if name not in _ACTIVATIONS:
        raise Error(f"{key} is {name!r}; anywarp runs only {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


class Module(nn.Module):  # type: ignore[misc]
    def hold(self, **tensors: Optional[Tensor]) -> None:
        for name, own in tensors.items():
            is_ready = own is None or isinstance(own, nn.Parameter)  # A tied weight stays the same parameter.
            self.register_parameter(name, own if is_ready else nn.Parameter(own, requires_grad=False))


class Weight(Module):
    """A matrix, or one for each expert, and its bias."""

    def __init__(self, matrix: Matrix, bias: Optional[Tensor]) -> None:
        super().__init__()
        self.shape = shape_of(matrix)
        own = matrix if isinstance(matrix, QuantisedWeight) else QuantisedWeight(matrix, None, None, 0)
        self.group_size = own.group_size
        self.hold(weight=own.w, scale=own.scale, zero=own.zero, channel_scale=own.channel_scale, perm=own.perm)
        self.hold(bias=bias)

    def extra_repr(self) -> str:
        return f"{self.shape}, {self.weight.dtype}" + (f", group_size={self.group_size}" if self.group_size else "")


class Linear(Weight):
    def __init__(self, weights: Weights, matrix: Matrix, bias: Optional[Tensor], format: Optional[str]) -> None:
        super().__init__(weights.quantised(matrix, format), bias)
        self.rounds_activations = weights.options.fp8_activations and self.weight.dtype == torch.float8_e4m3fn

    @classmethod
    def of(cls, weights: Weights, module: nn.Module, format: Optional[str]) -> "Linear":
        return cls(weights, weights.matrix(module), weights.optional(module, "bias"), format)

    @classmethod
    def lm_head(cls, weights: Weights, module: nn.Module, tied: Optional[Tensor]) -> "Linear":
        """As in transformers, a stored weight that differs from the embeddings unties them."""
        matrix = weights.matrix(module) if tied is None or weights.has(module) else tied
        if tied is not None and torch.is_tensor(matrix) and torch.equal(matrix, tied):
            matrix = tied
        return cls(weights, matrix, weights.optional(module, "bias"), weights.options.quantize_lm_head)

    def forward(self, x: Tensor, out: Optional[Tensor] = None, activation: Any = "none", gated: bool = False) -> Tensor:
        x = x.contiguous()  # The last tokens' rows, for the LM head, may not flatten.
        epilogue: dict[str, Any] = {"out": out, "activation": activation, "constant_weights": True}
        if self.scale is None:
            return gated_linear(x, self.weight, **epilogue) if gated else linear(x, self.weight, self.bias, **epilogue)
        weight = QuantisedWeight(self.weight, self.scale, self.zero, self.group_size, self.channel_scale, self.perm)
        epilogue.update(bias=self.bias, gated=gated)
        if self.rounds_activations and x.numel() > MOST_ROWS_IN_HALF * x.shape[-1]:
            if out is None:
                epilogue["out"] = x.new_empty(*x.shape[:-1], self.shape[0] // (1 + gated))
            a, a_scale = quantize_fp8(x)
            epilogue.update(weight.for_fp8_gemm())
            return fp8_gemm(a, a_scale, **epilogue)
        return quant_gemm(x, **weight._asdict(), **epilogue)

    def in_f32(self, x: Tensor) -> Tensor:
        return self(x, x.new_empty(len(x), self.shape[0], dtype=torch.float32))


@cache
def _branch_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


class Projections(Module):
    """Linear layers of one input. Neighbours share a GEMM where their formats allow it.

    Those in `unquantised` follow the others, and are not quantised on loading.
    """

    def __init__(self, weights: Weights, modules: Sequence[nn.Module], unquantised: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        runs: list[tuple[Matrix, Optional[str], list[nn.Module]]] = []
        for module in (*modules, *unquantised):
            matrix, members = weights.matrix(module), [module]
            format = None if module in unquantised else weights.options.quantize
            if runs and runs[-1][1] == format:
                with suppress(Error):
                    matrix = joined([runs[-1][0], matrix])
                    members = [*runs.pop()[2], module]
            runs.append((matrix, format, members))
        self.sizes = [[own.out_features for own in members] for *_, members in runs]
        self.gemms = nn.ModuleList()
        for matrix, format, members in runs:
            bias = None if members[0].bias is None else torch.cat([weights.tensor(own, "bias") for own in members])
            self.gemms.append(Linear(weights, matrix, bias, format))

    def forward(self, x: Tensor) -> list[Tensor]:
        return self._split([gemm(x) for gemm in self.gemms])

    @contextmanager
    def overlapped(self, x: Tensor) -> Iterator[list[Tensor]]:
        """As `forward`, but only the first layer's output is ready within the block.

        In a captured step of decoding, the later GEMMs are a branch of the graph, which saves their latency.
        """
        may_branch = len(self.gemms) > 1 and x.is_cuda and len(x) <= MOST_ROWS_IN_HALF
        if not may_branch or torch.compiler.is_compiling() or not torch.cuda.is_current_stream_capturing():
            yield self(x)
            return
        first, *later = self.gemms
        trunk, branch = torch.cuda.current_stream(x.device), _branch_stream(x.device)
        branch.wait_stream(trunk)
        with torch.cuda.stream(branch):
            outputs = [gemm(x) for gemm in later]
        yield self._split([first(x), *outputs])
        trunk.wait_stream(branch)

    def _split(self, outputs: list[Tensor]) -> list[Tensor]:
        return [own for output, sizes in zip(outputs, self.sizes) for own in output.split(sizes, -1)]


class Norm(Module):
    """With a residual, it first adds that to x in place."""

    def __init__(self, weights: Weights, module: nn.Module, eps: float, weight_offset: float = 0.0) -> None:
        super().__init__()
        self.hold(weight=weights.tensor(module, "weight"), bias=weights.optional(module, "bias"))
        kind = "layer" if isinstance(module, nn.LayerNorm) else "rms"
        self.settings: dict[str, Any] = {"kind": kind, "eps": eps, "weight_offset": weight_offset}
        self.dtype = weights.options.dtype

    def forward(
        self, x: Tensor, residual: Optional[Tensor] = None, gate: Optional[Tensor] = None, out: Optional[Tensor] = None
    ) -> Tensor:
        out = x.new_empty(x.shape, dtype=self.dtype) if out is None else out
        return add_norm(x, self.weight, self.bias, residual=residual, gate=gate, out=out, **self.settings)


class Mlp(Module):
    """`gate_up` is the gate's layer and its partner, or one layer with the rows of both."""

    def __init__(self, weights: Weights, gate_up: Sequence[nn.Module], down: nn.Module, activation: str) -> None:
        super().__init__()
        self.gate_up, self.activation = Projections(weights, gate_up), activation
        self.down = Linear.of(weights, down, weights.options.quantize)
        self.activate = ACT2FN[activation.replace("gelu_tanh", "gelu_pytorch_tanh")]
        first, *others = self.gate_up.gemms
        self.is_fused = not others and (first.bias is None or first.scale is not None)  # gated_linear has no bias.

    @classmethod
    def of(cls, weights: Weights, block: nn.Module, config: Any) -> "Mlp":
        return cls(weights, [block.gate_proj, block.up_proj], block.down_proj, activation_of(config, "hidden_act"))

    def forward(self, x: Tensor) -> Tensor:
        if self.is_fused:
            return self.down(self.gate_up.gemms[0](x, activation=self.activation, gated=True))
        parts = self.gate_up(x)
        gate, up = parts if len(parts) == 2 else parts[0].chunk(2, -1)
        return self.down(self.activate(gate) * up)


def embedding(weights: Weights, module: nn.Embedding) -> nn.Embedding:
    table = weights.tensor(module, "weight", weights.options.dtype)
    return nn.Embedding.from_pretrained(table, padding_idx=module.padding_idx)
