"""Writes Python's functions, the reference pages and their table in docs/api.md, from the operations in C++."""

import argparse
import json
import re
import subprocess
import sys
import textwrap

from contracts import ROOT, contract
from reference import Record, reference, struct_of

# What only Python needs to know. These optional tensors may be given by position.
POSITIONAL = {"zero", "weight", "bias", "b_scale", "positions", "q_start", "ctx_len"}
# The first tensor's rank, where it may come with more leading dimensions.
FLATTENED = dict.fromkeys(["linear", "gated_linear", "quant_gemm", "quant_gemm_topk"], 2)
FLATTENED |= {"fp8_gemm": 2, "fp8_gemm_contiguous": 2, "quantize_fp8": 3, "add_norm": 3}
# These leave padding rows untouched, so an output that is made for them starts as zeros.
SKIPS_ROWS = {"paged_attention", "causal_conv", "gated_delta", "fp8_gemm_contiguous", "fp8_gemm_masked"}
# How many fields each struct had when its torch operator was released. Later ones follow its `variant`.
RELEASED = {"quant_gemm": 8, "quant_gemm_topk": 10, "quantize_weight": 6, "quantize_fp8": 4, "fp8_to_fnuz": 4}
RELEASED |= {"fp8_gemm": 6, "fp8_gemm_contiguous": 7, "fp8_gemm_masked": 7, "linear": 6, "gated_linear": 5}
RELEASED |= {"paged_attention": 21, "encoder_attention": 5, "kv_append": 8, "add_norm": 7, "rope": 6}

PREAMBLE = '''"""The typed functions, as scripts/generate writes them from the operations in C++. Do not edit."""

from typing import Literal, Optional

from ._frameworks import Array
from ._operation import Operation
'''


def marked(tensor: Record) -> str:
    written = f"!{tensor['written_with']}" if "input" not in tensor["role"] else ""
    return tensor["name"] + "?" * ("optional" in tensor["role"]) + written


def types(attribute: Record) -> tuple[str, str]:
    """In Python and in a torch schema."""
    kind = type(attribute["default"]).__name__
    return {
        "NoneType": ("Optional[float]", "float?"),
        "str": (f"Literal{attribute['choices']}", "str"),
        "int": ("int", "SymInt" if attribute["may_change"] else "int"),
    }.get(kind, (kind, kind))


def listed(start: str, items: list[str], end: str) -> str:
    """Lines break only after commas."""
    text = (start + ", ".join(items) + end).replace(" ", "\0").replace(",\0", ", ")
    indent = " " * (8 if start.startswith(("def", " ")) else 4)
    lines = textwrap.fill(text, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\0", " ")


def documentation(name: str, tensors: list[Record], attributes: list[Record]) -> str:
    outputs = [f"`{own['name']}`" for own in tensors if "output" in own["role"]]
    if "`out`" in outputs:
        in_python = "Python returns `out`, which it makes unless it is given one."
    elif outputs:
        some = ", as far as the call has them" * any(own["role"] == "optional output" for own in tensors)
        in_python = f"Python makes and returns {', '.join(outputs)}{some}."
    else:
        in_python = "Python returns None."
    in_python += " Padding rows are zero, or untouched in an output that is given." * (name in SKIPS_ROWS)
    if name in FLATTENED:
        in_python += f" `{tensors[0]['name']}` may have more leading dimensions, which the outputs keep."
    return reference(name, tensors + attributes, in_python)


def function(name: str, tensors: list[Record], attributes: list[Record]) -> str:
    names = [own["name"] for own in tensors]
    outputs = [own["name"] for own in tensors if "output" in own["role"]]
    by_position: list[str] = []
    by_name: list[str] = []
    for own in tensors:
        if own["role"] in ("input", "updated"):
            # After an optional tensor it needs a default too, which the library refuses by name.
            by_position.append(f"{own['name']}: Array" + " = None" * ("=" in "".join(by_position)))
        elif own["name"] not in outputs or "out" in outputs:
            is_positional = own["name"] in POSITIONAL
            (by_position if is_positional else by_name).append(f"{own['name']}: Optional[Array] = None")
    by_name += [f"{own['name']}: {types(own)[0]} = {own['default']!r}" for own in attributes]

    if "out" in outputs:
        result, start, end = "Array", "return ", f"[{names.index('out')}]"
    elif not outputs:
        result, start, end = "None", "", ""
    else:
        names = ["None" if own in outputs else own for own in names]
        result, start, end = "tuple[Array, ...]", "tensors = ", "\n    return "
        if len(outputs) == 1:
            result, start, end = "Array", "return ", "[-1]"
        elif any(own["role"] == "optional output" for own in tensors):
            end += f"tuple([own for own in tensors[-{len(outputs)}:] if own is not None])"
        else:
            result = f"tuple[{', '.join(['Array'] * len(outputs))}]"
            end += ", ".join(f"tensors[{place - len(outputs)}]" for place in range(len(outputs)))

    fields = sorted(tensors + attributes, key=lambda own: own["offset"])
    later = {own["name"]: own.get("default") for own in fields[RELEASED.get(name, len(fields)) :]}
    options = {
        "outputs": len(outputs),
        "later": later,
        "flattened_rank": FLATTENED.get(name),
        "skips_rows": name in SKIPS_ROWS,
    }
    declared = [name, " ".join(map(marked, tensors)), *(f"{types(own)[1]} {own['name']}" for own in attributes)]
    declared = [*map(repr, declared), *(f"{key}={value}" for key, value in options.items() if value)]
    passed = [*(repr(tuple(own)).replace("'", "") for own in (names, [own["name"] for own in attributes])), "variant"]
    return "\n".join(
        [
            "",
            listed(f"_{name} = Operation(", declared, ")"),
            listed(f"def {name}(", [*by_position, "*", *by_name, "variant: str = ''"], f") -> {result}:"),
            textwrap.indent(f'"""{documentation(name, tensors, attributes)}\n"""', "    "),
            listed(f"    {start}_{name}.call(", passed, ")") + end,
        ]
    )


def page(name: str, tensors: list[Record], attributes: list[Record]) -> str:
    own = contract(struct_of(name))
    signature = function(name, tensors, attributes).split("\ndef ")[1].split(":\n")[0]
    return (
        f"<!-- Written by scripts/generate. Do not edit. -->\n# {name}\n\n"
        f"`anywarp.{name}` in Python, and [`{own.struct}`](../../{own.header}) in C++.\n"
        '"Half" is f16 or bf16. The API has the '
        "[common rules](../api.md#operations) and [more on accuracy](../api.md#accuracy).\n\n"
        f"```python\n{signature}\n```\n\n{documentation(name, tensors, attributes)}\n"
    )


def row(name: str, tensors: list[Record], attributes: list[Record]) -> str:
    inputs = [own["name"] + "?" * ("optional" in own["role"]) for own in tensors if "output" not in own["role"]]
    written = [marked(own).rstrip("!").replace("!", " with ") for own in tensors if "input" not in own["role"]]
    defaults = [
        f"{own['name']}=" + "/".join(sorted(own["choices"], key=lambda choice: choice != own["default"]))
        if isinstance(own["default"], str)
        else own["name"] + ("?" if own["default"] is None else f"={json.dumps(own['default'])}")
        for own in attributes
    ]
    summary = contract(struct_of(name)).summary
    cells = f"[`{name}`](operations/{name}.md)", summary, *map(", ".join, (inputs, written, defaults))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("describe", help="the anywarp-describe of a build with every operation")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    options = parser.parse_args()
    operations = [json.loads(line) for line in subprocess.check_output([options.describe]).splitlines()]

    exported = listed("__all__ = [", [repr(own["name"]) for own in operations], "]")
    module = "\n".join([PREAMBLE, exported, *(function(**own) for own in operations)]) + "\n"
    api = ROOT / "docs/api.md"
    before, header, after = re.split(r"(\| operation \| computes .*\n.*\n)(?:\|.*\n)*", api.read_text("utf-8"))
    texts = {ROOT / "python/anywarp/_functions.py": module}
    texts[api] = before + header + "".join(row(**own) for own in operations) + after
    texts |= {ROOT / f"docs/operations/{own['name']}.md": page(**own) for own in operations}
    for path, text in texts.items():
        if not options.check:
            path.write_text(text, "utf-8")
        elif not path.exists() or path.read_text("utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date; run scripts/generate")


if __name__ == "__main__":
    main()
