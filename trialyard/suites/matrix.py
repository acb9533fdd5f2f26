"""Multiplies a matrix out into rows."""

import itertools
import math
from typing import NamedTuple

from trialyard.errors import did_you_mean
from trialyard.spec.node import Node
from trialyard.suites.placeholders import BUILT_IN

MAX_ROWS = 5000


class Row(NamedTuple):
    values: dict[str, Node]
    label: list[str]  # what tells it from the others


class Matrix:
    """The product of the axes, less `exclude`. Then each item of `include` adds its other values to the rows that it
    matches, or becomes a row if there is none. Both match `channel` like an axis, and take a list for "any of"."""

    def __init__(self, node: Node | None, channels: list[str]) -> None:
        node = node or Node({})
        self._channels = channels
        self._axes = {name: _options(axis) for name, axis in _named(node, ("include", "exclude")).items()}
        self._exclude = _items(node.get("exclude"))
        self._include = _items(node.get("include"))
        if (size := math.prod(map(len, self._axes.values()))) > MAX_ROWS:
            raise node.error(f"this makes {size} runs, and the limit is {MAX_ROWS}. Give the entry a searchSpace.")
        for item in self._include:
            _named(item, ("channel",))
        for item in self._exclude:
            for name, wanted in item.value.items():
                self._check_match(name, wanted)
        for item in self._include:
            for name, wanted in item.value.items():
                if name == "channel" or (name in self._axes and isinstance(wanted.value, list)):
                    self._check_match(name, wanted)

    @property
    def names(self) -> set[str]:
        """Of the values that any row has."""
        return {*self._axes, *(name for item in self._include for name in item.value)} - {"channel"}

    def rows(self, channel: str | None) -> list[Row]:
        rows = [
            Row(dict(zip(self._axes, values, strict=True)), [value.as_text() for value in values])
            for values in itertools.product(*self._axes.values())
        ]
        rows = [row for row in rows if not any(self._matches(item, row, channel) for item in self._exclude)]
        listed = not self._axes and bool(self._include)  # each item is a row
        rows = [] if listed else rows
        for item in self._include:
            if not self._matches(item, Row({}, []), channel):
                continue
            values = {name: value for name, value in item.value.items() if name != "channel"}
            matched = [] if listed else [row for row in rows if self._matches(item, row, channel)]
            for row in matched:
                row.values.update({name: value for name, value in values.items() if name not in self._axes})
            single = all(name in values and not isinstance(values[name].value, list) for name in self._axes)
            if single and not matched:
                telling = [values[name] for name in self._axes or values]
                rows.append(Row(values, [one.as_text() for one in telling if one.is_scalar]))
            elif not matched:
                for name in self._axes.keys() & values.keys():
                    self._check_match(name, values[name])
        return rows

    def _matches(self, item: Node, row: Row, channel: str | None) -> bool:
        has = {name: row.values[name] for name in self._axes if name in row.values} | {"channel": Node(channel)}
        return all(_is_among(has[name], wanted.items()) for name, wanted in item.value.items() if name in has)

    def _check_match(self, name: str, wanted: Node) -> None:
        known = self._axes | ({"channel": [Node(channel) for channel in self._channels]} if self._channels else {})
        if name not in known:
            raise wanted.error(f"the matrix has no such axis.{did_you_mean(name, known)}")
        added = [item.value[name] for item in self._include if name in item.value and name != "channel"]
        options = known[name] + [one for one in added if not isinstance(one.value, list) and one is not wanted]
        for one in wanted.items():
            if not _is_among(one, options):
                hint = did_you_mean(one.as_text(), [option.as_text() for option in known[name]])
                raise one.error(f"'{one.as_text():.60}' matches no run.{hint}")


def _is_among(node: Node, options: list[Node]) -> bool:
    return any(node.as_text() == option.as_text() for option in options)


def _named(node: Node, spared: tuple[str, ...]) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise node.error("expected a mapping, such as precision: [fp32, bf16].")
    found = {name: child for name, child in node.value.items() if name.lower() not in spared}
    for name in found.keys() & set(BUILT_IN):
        raise found[name].error(f"{{{{{name}}}}} is built in. Choose another name.")
    return found


def _options(axis: Node) -> list[Node]:
    if axis.is_empty or axis.value == []:
        raise axis.error("has no values. List some, or remove it.")
    for option in axis.items():
        if not option.is_scalar:
            raise option.error("expected a single value. Give values that belong together under `include`.")
    return axis.items()


def _items(node: Node | None) -> list[Node]:
    for item in node.items() if node else []:
        if not isinstance(item.value, dict) or not item.value:
            raise item.error("expected a mapping of names to values, such as {precision: fp8}.")
    return node.items() if node else []
