"""Reads an operation's contract from the comments of its public header."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEADERS = {
    path.relative_to(ROOT): path.read_text("utf-8")
    for pattern in ("kernels/*/include/anywarp/*.hpp", "core/include/anywarp/*.hpp")
    for path in sorted(ROOT.glob(pattern))
}
COMMENT = r"(?P<above>(?:^ *///.*\n)*)"


@dataclass
class Field:
    """One or more members that share a comment."""

    type: str
    names: list[str]
    text: str


@dataclass
class Contract:
    struct: str
    header: Path
    text: str  # Paragraphs, of which the indented ones are tables or formulas.
    fields: list[Field]

    @property
    def summary(self) -> str:
        return one_line(self.text).split(". ")[0].rstrip(".")


def uncommented(comment: str) -> str:
    return re.sub(r"^ *///? ?", "", comment, flags=re.M).strip("\n")


def one_line(text: str) -> str:
    return " ".join(text.split())


def fields_of(body: str) -> list[Field]:
    fields: list[Field] = []
    comment_above_ends = -1
    for found in re.finditer(
        COMMENT + r"^  (?!static)(?P<type>\S+) (?P<names>[^;=]+)[^;]*;(?: +///<(?P<after>.*))?\n", body, re.M
    ):
        names, text = found["names"].strip().split(", "), one_line(uncommented(found["above"]) + (found["after"] or ""))
        # A comment above a member is also for the bare ones of its type that follow.
        if not text and found.start() == comment_above_ends and found["type"] == fields[-1].type:
            fields[-1].names += names
        else:
            fields.append(Field(found["type"], names, text))
        comment_above_ends = found.end() if found["above"] else -1
    return fields


def contract(struct: str) -> Contract:
    for header, source in HEADERS.items():
        found = re.search(COMMENT + rf"^struct {struct} {{\n(?P<body>(?s:.*?))^}};", source, re.M)
        if found:
            # A header of several operations starts with what they share.
            shared = re.search(r"(?:^//(?!/).*\n)+", source, re.M)
            text = "\n\n".join(uncommented(own) for own in (found["above"], shared[0] if shared else "") if own)
            return Contract(struct, header, text, fields_of(found["body"]))
    sys.exit(f"no public header has a struct {struct}")


def enum_text(name: str) -> str:
    """What is said of an enum and of its values; nothing for any other type."""
    for source in HEADERS.values():
        found = re.search(COMMENT + rf"^enum class {re.escape(name)}\b(?P<body>[^}}]*)", source, re.M)
        if found:
            values = [f"`{value}`: {text}" for value, text in re.findall(r"(\w+), +///< (.*)", found["body"])]
            return one_line(" ".join([uncommented(found["above"]), *values]))
    return ""
