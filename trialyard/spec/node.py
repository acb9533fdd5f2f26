"""Parsed input that remembers where each piece was written, through conversion, patching and `--set`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from trialyard.errors import InputError, Key, dotted
from trialyard.spec import literals

COMMAND_LINE = "--set"
MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."


@dataclass(frozen=True, slots=True)
class Node:
    value: Any = field(repr=False)  # a scalar, list[Node] or dict[str, Node]. It may be a password
    file: str = ""  # a path, COMMAND_LINE, or empty for data from Python or the store
    line: int = 0
    key: Key = ()  # its path in that file, as spelt there
    text: str | None = field(default=None, repr=False)  # a scalar as typed, for `password: 0123`
    # What `written` needs to give parameters back as they were: the keys that are not text, by their text.
    typed_keys: Mapping[str, Any] | None = None
    is_tuple: bool = False

    @classmethod
    def of(cls, data: Any, key: Key = ()) -> "Node":
        if len(key) > MAX_DEPTH:
            raise InputError(TOO_DEEP, key[:3])
        if literals.is_marked(data):
            return cls.of(literals.unmarked(data), key)
        if isinstance(data, Mapping):
            names = {literals.key_text(name): name for name in data}
            if len(names) < len(data):
                raise InputError("two of its keys are the same as text, as 1 and '1' are. Remove one.", key)
            typed = {text: name for text, name in names.items() if not isinstance(name, str)}
            children = {text: cls.of(data[name], (*key, text)) for text, name in names.items()}
            return cls(children, key=key, typed_keys=typed or None)
        if isinstance(data, list | tuple):
            return cls(
                [cls.of(item, (*key, i)) for i, item in enumerate(data)], key=key, is_tuple=isinstance(data, tuple)
            )
        return cls(os.fspath(data) if isinstance(data, os.PathLike) else data, key=key)

    def holding(self, value: Any) -> Self:
        """Another value at the same place."""
        return type(self)(value, self.file, self.line, self.key, None, self.typed_keys, self.is_tuple)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {name: node.plain() for name, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def written(self) -> Any:
        """Like `plain`, with tuples and with keys that are numbers."""
        if isinstance(self.value, dict):
            typed = self.typed_keys or {}
            mapping = {typed.get(name, name): node.written() for name, node in self.value.items()}
            if len(mapping) < len(self.value):
                raise self.error("two of its keys are the same number. If they are text, put them in quotes.")
            return mapping
        if isinstance(self.value, list):
            return (tuple if self.is_tuple else list)(node.written() for node in self.value)
        return self.value

    def as_text(self) -> str:
        if self.text is not None:
            return self.text
        if isinstance(self.value, dict | list):
            kind = "a list" if isinstance(self.value, list) else "a mapping"
            raise self.error(f"expected text, not {kind}. If it is text, put it in quotes.")
        return str(self.value)

    @property
    def is_empty(self) -> bool:
        return self.value is None or (isinstance(self.value, str) and not self.value.strip())

    def entries(self) -> dict[str, tuple[str, "Node"]]:
        """Folded key to (key as written, node), for the keys that have a value."""
        if self.is_empty:
            return {}
        if not isinstance(self.value, dict):
            raise self.error("expected a mapping of `key: value` lines.")
        found: dict[str, tuple[str, Node]] = {}
        for name, node in self.value.items():
            if node.is_empty:
                continue
            if (first := found.get(fold(name))) and not node.says_the_same(first[1]):
                raise node.given_twice(first[1], first[0])
            found[fold(name)] = first or (name, node)
        return found

    def get(self, name: str) -> "Node | None":
        """The value of a key, in any spelling."""
        entry = self.entries().get(fold(name))
        return entry[1] if entry else None

    def without(self, *names: str) -> Self:
        gone = set(map(fold, names))
        return self.holding({name: node for folded, (name, node) in self.entries().items() if folded not in gone})

    def with_(self, name: str, node: "Node") -> Self:
        return self.holding({**self.without(name).value, name: node})

    def items(self) -> "list[Node]":
        """A list's items. A single value counts as a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def nearest(self, key: Key) -> "tuple[Node, Key]":
        """The deepest node along `key`, and the part of `key` that is not there."""
        node = self
        for depth, part in enumerate(key):
            if isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
            elif isinstance(node.value, dict) and (same := [k for k in node.value if fold(k) == fold(part)]):
                found = node.value
                node = found[min(same, key=lambda name: (found[name].is_empty, name != part))]
            elif part != 0:  # index 0 of a single value is that value
                return node, key[depth:]
        return node, ()

    def describe(self, message: str, below: Key = ()) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, dotted((*self.key, *below)), message) if part)

    def error(self, message: str, below: Key = ()) -> InputError:
        return InputError(self.describe(message, below))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives a file and line to errors that later checks raise about a key below this node."""
        try:
            yield
        except InputError as error:
            if not error.key:
                raise
            node, missing = self.nearest(error.key)
            raise node.error(error.message, missing) from None

    def says_the_same(self, other: "Node") -> bool:
        """Then a key that is given twice leaves no doubt."""
        return self.text == other.text and repr(self.plain()) == repr(other.plain())

    def given_twice(self, first: "Node", spelling: str) -> InputError:
        where = f" on line {first.line}" if first.line else ""
        return self.error(f"given twice, also as '{spelling}'{where}. Did you mean to keep only one?")


def fold(name: object) -> str:
    """Keys are the same if they differ only in letter case, `_` and `-`."""
    return str(name).strip().lower().replace("_", "").replace("-", "")
