"""Where each value of a config file stands in its text."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Value:
    start: int
    end: int
    children: "dict[str, Value] | None" = None  # by key, or by the index in a list
    is_list: bool = False
    lead: str = ""  # what has to stand in front of a value that takes its place
    tag: str = ""  # a YAML tag, as it has to be written
    is_in_one_piece: bool = True  # not so a TOML table, whose keys may be spread over the file

    @property
    def is_mapping(self) -> bool:
        return self.children is not None and not self.is_list

    def overlaps(self, other: "Value") -> bool:
        return self is other or (self.start < other.end and other.start < self.end)

    def find(self, name: str) -> "Iterator[tuple[tuple[str, ...], Value]]":
        """The values of a dotted name, each with the keys that lead to it. A key may have dots of its own."""
        for key, child in (self.children or {}).items():
            if name == key:
                yield (key,), child
            elif name.startswith(f"{key}."):
                yield from (((key, *keys), value) for keys, value in child.find(name[len(key) + 1 :]))

    def at(self, keys: Iterable[str]) -> "Value":
        value = self
        for key in keys:
            assert value.children
            value = value.children[key]
        return value

    def names(self) -> Iterator[str]:
        for key, child in (self.children or {}).items():
            yield key
            yield from (f"{key}.{name}" for name in child.names())


@dataclass
class Document:
    text: str
    root: Value
    aliases: list[tuple[int, int, Value]] = field(default_factory=list)  # where each stands, and what it refers to


def replaced(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    pieces, at = [], 0
    for start, end, new in sorted(edits):
        pieces += [text[at:start], new]
        at = end
    return "".join(pieces) + text[at:]


def float_text(number: float) -> str:
    """PyYAML reads 1e-05 as text, so there is always a point: 1.0e-05. That is a number in JSON and TOML too."""
    text = repr(number)
    return text if "." in text or not math.isfinite(number) else text.replace("e", ".0e")
