"""An operation's reference text, in Markdown. It is both its page and its Python docstring."""

import ast
import re
import sys
import textwrap
from typing import Any

from contracts import ROOT, Field, contract, enum_text, one_line
from reference_notes import ACCURACY, HOPPER, OTHER_NATIVE

Record = dict[str, Any]
EXAMPLES = ROOT / "examples/operations.py"
WIDTH = 116  # A docstring is indented by four more.


def struct_of(name: str) -> str:
    return name.title().replace("_", "")


def filled(text: str, bullet: bool = False) -> str:
    """No line starts with what Markdown would take for a list or a quotation."""
    text = re.sub(r" (?=[-+>] |\d+[.)] )", "\0", one_line(text))
    first, others = ("- ", "  ") if bullet else ("", "")
    lines = textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)
    return lines.replace("\0", " ")


def with_python_names(text: str) -> str:
    structs = {struct_of(name): name for name in ACCURACY}
    return re.sub(
        r"\b(in|for|of|as|and) ([A-Z]\w+)",
        lambda found: f"{found[1]} `{structs[found[2]]}`" if found[2] in structs else found[0],
        text,
    )


def paragraph(text: str) -> str:
    if text.startswith(" "):
        return "```text\n" + textwrap.dedent(text) + "\n```"
    return filled(with_python_names(one_line(text)))


def resolved(field: Field) -> list[Field]:
    """A comment that only points to another operation's gives way to that one."""
    pointer = re.fullmatch(r"As in (\w+)\.", field.text)
    if not pointer:
        return [field]
    theirs = {name: own.text for own in contract(pointer[1]).fields for name in own.names}
    return [
        Field(field.type, [name], theirs[name].replace("y format", f"y format, as in {pointer[1]}"))
        for name in field.names
    ]


def argument(field: Field, described: dict[str, Record]) -> str:
    first = described[field.names[0]]
    words = [field.text]
    if "output" in first.get("role", "") and "output" not in field.text.lower():
        words.insert(0, "Output.")
    if isinstance(first.get("default"), str):
        words += ["One of " + ", ".join(f"`{choice}`" for choice in first["choices"]) + ".", enum_text(field.type)]
    names = [
        f"`{name}={described[name]['default']!r}`" if "default" in described[name] else f"`{name}`"
        for name in field.names
    ]
    text = with_python_names(one_line(" ".join(words)))
    return filled(", ".join(names) + (f": {text}" if text else ""), bullet=True)


def example(name: str) -> str:
    source = EXAMPLES.read_text("utf-8")
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef) and function.name == name:
            body = textwrap.dedent("\n".join(source.splitlines()[function.lineno : function.end_lineno]))
            return f"```python\nimport anywarp\nimport torch\n\ntorch.manual_seed(0)\n{body}\n```"
    sys.exit(f"{EXAMPLES.relative_to(ROOT)} needs a function {name}, as that operation's example")


def reference(name: str, arguments: list[Record], in_python: str) -> str:
    if name not in ACCURACY:
        sys.exit(f"ACCURACY in scripts/lib/reference_notes.py needs an entry for {name}")
    own = contract(struct_of(name))
    described = {argument["name"]: argument for argument in arguments}
    fields = [part for field in own.fields for part in resolved(field)]
    unread = described.keys() ^ {member for field in fields for member in field.names}
    if unread:
        sys.exit(f"{own.header} and the operation {name} disagree on {', '.join(sorted(unread))}")
    tiers = [
        "`generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.",
        *([f"`native` on Hopper: {HOPPER[name]}"] if name in HOPPER else []),
        *([OTHER_NATIVE[name]] if name in OTHER_NATIVE else []),
    ]
    parts = [
        *map(paragraph, own.text.split("\n\n")),
        "## Arguments",
        "\n".join(argument(field, described) for field in fields),
        filled(in_python),
        "## Accuracy",
        filled(ACCURACY[name]),
        "## Tiers",
        "\n".join(filled(tier, bullet=True) for tier in tiers),
        "`variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`."
        if name in HOPPER
        else "`variant` forces a tier, or one of its variants.",
        "## Example",
        'With a build for a GPU, call `torch.set_default_device("cuda")` first.',
        example(name),
    ]
    return "\n\n".join(parts)
