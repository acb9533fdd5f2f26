"""Changes fields of a YAML file and leaves the rest, comments and order too, as it was."""

import copy
import difflib
import io
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from trialyard.errors import InputError, Key, dotted
from trialyard.spec import document, secrets
from trialyard.spec.node import FREE_FORM, Node, fold

_INDENTED_LIST = re.compile(r"^( *)[^\s#-][^\n]*\n\1 +- ", re.MULTILINE)
_SECRET_IN_COMMENT = re.compile(r"(#.*?(?:pass|pwd|token|secret|key)\w*\s*[:=]).*", re.IGNORECASE)


class Editor:
    """`path` is read, or `blank` while there is no such file. Nothing is written before `save`."""

    def __init__(self, path: Path, blank: Path) -> None:
        self.path = path
        self.is_new = not os.path.exists(path)
        text = document.read_text(blank if self.is_new else path)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._original = document.tidy(text)
        self._written = document.parse(text, str(path))
        self._written.entries()  # refuses all but a mapping
        self._yaml = YAML()
        self._yaml.preserve_quotes = True
        self._yaml.width = 2**20
        if _INDENTED_LIST.search(self._original):
            self._yaml.indent(mapping=2, sequence=4, offset=2)
        self.data = self.load(self._original) or CommentedMap()
        # ruamel attaches each comment to a key, so it would lose the comments of a file without keys.
        self._preamble = "" if self.data else "".join(re.findall(r"(?m)^#.*\n", self._original + "\n"))
        self._before = self._text(self.data)

    def load(self, text: str) -> Any:
        try:
            return self._yaml.load(text)
        except (YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)  # the error's own text quotes the line
            place = f"{self.path}:{mark.line + 1}" if mark else self.path
            raise InputError(f"{place}: cannot be rewritten faithfully. Save it as plain YAML.") from None

    def root(self) -> Node:
        """The file as it would now be read."""
        return document.parse(self._text(self.data), str(self.path))

    @property
    def changed(self) -> bool:
        return self.is_new or self._text(self.data) != self._before

    @property
    def holds_secret(self) -> bool:
        return any(_secrets(self.data))

    def set(self, key: Key, value: Any) -> None:
        """Keys match in any spelling, and missing blocks are made."""
        block, exact = self.data, False
        for depth, part in enumerate(key):
            if isinstance(part, int) != isinstance(block, list):
                kind = "a list" if isinstance(part, int) else "a mapping"
                raise self._written.error(f"expected {kind} here, to set {dotted(key[1:])}.", key[:depth])
            if isinstance(part, int) and part > len(block):
                raise self._written.error(f"has no item {part}: there are {len(block)}, counted from 0.", key[:depth])
            slot = _slot(block, part, exact, append=depth == 0)
            exact = exact or fold(part) in FREE_FORM
            if depth == len(key) - 1:
                block[slot] = _quoted_if_needed(value)
                return
            block[slot] = self._block(block[slot], key[: depth + 1], key[depth + 1])
            block = block[slot]

    def diff(self) -> str:
        """The change, with secrets masked."""
        before, after = self.load(self._before), self.load(self._text(self.data))
        old = {key: block[key[-1]] for block, key in _secrets(before)}
        masks = [(block, key, secrets.MASK) for block, key in _secrets(before)]
        for block, key in _secrets(after):
            masks.append((block, key, secrets.MASK + ("" if old.get(key) == block[key[-1]] else " (new)")))
        for block, key, mask in masks:
            block[key[-1]] = mask
        sides = [_SECRET_IN_COMMENT.sub(r"\1 ***", self._text(data)) for data in (before, after)]
        name = str(self.path)
        return "".join(difflib.unified_diff(sides[0].splitlines(True), sides[1].splitlines(True), name, name))

    def save(self) -> None:
        """Replaces the file in one step. If it holds a secret, only its owner can read it, from the first byte on."""
        target = Path(os.path.realpath(self.path))
        mode = 0o600 if self.holds_secret else 0o644 if self.is_new else target.stat().st_mode & 0o777
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(handle, "w", encoding="utf-8", newline=self._newline) as file:
                file.write(self._text(self.data))
                file.flush()
                os.fchmod(handle, mode)
                os.fsync(handle)
            os.replace(name, target)
        finally:
            Path(name).unlink(missing_ok=True)

    def _block(self, value: Any, key: Key, below: str | int) -> Any:
        if value is None or value == "":
            return CommentedSeq() if isinstance(below, int) else CommentedMap()
        if not isinstance(value, dict | list):
            if fold(key[-1]) == "trainingservice":
                return self._block(CommentedMap(platform=value), key, below)
            raise self._written.error(f"is a single value, so it cannot hold '{below}'.", key)
        node, missing = self._written.nearest(key)
        if not missing and node.key[:1] != key[:1]:  # an alias: its anchor's section must not change
            value = copy.deepcopy(value)
            value.yaml_set_anchor(None)
        return CommentedSeq([value]) if isinstance(below, int) and isinstance(value, dict) else value

    def _text(self, data: Any) -> str:
        text = io.StringIO()
        self._yaml.dump(data, text)
        return self._preamble + text.getvalue()


def _slot(block: Any, part: str | int, exact: bool, append: bool) -> Any:
    """The key or index to write to. It is added if it is missing, and other spellings of it are removed."""
    if isinstance(part, int):
        if part == len(block):
            block.append(None)
        return part
    same = [name for name in block if (name == part if exact else fold(name) == fold(part))]
    if not same:
        # The comment above the next block belongs to this one's last key, so that key has to stay last.
        was_loaded = block.lc.line is not None and not append and not block.merge
        if was_loaded and block:
            block.insert(len(block) - 1, part, None)
        else:
            block[part] = None
        return part
    kept = part if part in same else same[0]
    for twin in same:
        if twin != kept:
            block[kept] = block[twin] if block[kept] is None else block[kept]
            del block[twin]
    return kept


def _quoted_if_needed(value: Any) -> Any:
    """ruamel writes YAML 1.2, in which `yes` and `1:30` need no quotes. Most readers know only 1.1."""
    if type(value) is str and (not value.isprintable() or yaml.safe_dump(value).startswith(("'", '"'))):
        return DoubleQuotedScalarString(value)
    return value


def _secrets(block: Any, key: Key = ()) -> Iterator[tuple[Any, Key]]:
    """Each secret in clear text: the mapping that holds it, and its path."""
    if isinstance(block, dict | list):
        for name, value in block.items() if isinstance(block, dict) else enumerate(block):
            if isinstance(value, dict | list):
                yield from _secrets(value, (*key, name))
            elif value not in (None, "") and secrets.is_literal_secret(str(name), str(value)):
                yield block, (*key, name)
