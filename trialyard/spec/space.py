"""A search space: NNI's nested form, checked and laid out as a flat list of dimensions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, product
from typing import Any

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.spec.literals import builtin, key_text
from trialyard.spec.ranges import ARGUMENTS, Range, parse_range
from trialyard.spec.records import Params

TYPES = ("choice", *ARGUMENTS)

# One entry per dimension: a Range's number, a Choice's option index, or None where it is inactive.
Point = tuple[float | None, ...]


@dataclass(frozen=True)
class Choice:
    """`options` are as written. One that holds parameters of its own is a branch."""

    options: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.options)

    def nth(self, n: int) -> int:
        return n

    def quantile(self, share: float) -> int:
        return min(int(share * self.size), self.size - 1)


@dataclass(frozen=True)
class Dimension:
    name: str  # dotted, as the trial sees it; two branches may each have a dimension of one name
    domain: Range | Choice
    parent: tuple[int, int] | None  # active only if that earlier dimension took that option
    key: Key  # where it is written


@dataclass(frozen=True)
class _Slot:
    """Stands in the template where a dimension's value goes. A choice has a template per option."""

    index: int
    options: tuple[Any, ...] = ()
    # The index of each option that is a plain value, by its repr, which tells 1 from 1.0 and from True.
    plain: Mapping[str, int] = field(default_factory=dict)


class Space:
    """Raises InputError for anything that is not a valid space.

    With `bare`, a space that is one choice of mappings gives the chosen mapping itself, as NNI's Batch does.
    """

    def __init__(self, raw: Mapping[str, Any], bare: bool = False) -> None:
        key: Key = ("searchSpace",)
        if not isinstance(raw, Mapping) or not raw:
            raise InputError("give at least one parameter, such as lr: {_type: uniform, _value: [0, 1]}.", key)
        if _field(raw, "_type") is not None:
            raise InputError("the parameter needs a name: write NAME: {_type: ..., _value: ...}.", key)
        self.dimensions: list[Dimension] = []
        self.ignored: list[Key] = []  # keys beside a _type and a _value. NNI passes over them too
        self.overlaps = False  # whether two points might give equal parameters
        for name, node in raw.items():
            _refuse_lookalike(node, (*key, name))
        self._template = self._parse({key_text(name): builtin(node) for name, node in raw.items()}, key, "", None)
        only, *others = self._template.values()
        options = only.options if isinstance(only, _Slot) else ()
        if bare and not others and options and all(isinstance(option, dict) for option in options):
            self._template = only
        slots = self._template.items() if isinstance(self._template, dict) else ()
        self._top = [
            (name, self.dimensions[slot.index].domain, slot.plain) for name, slot in slots if isinstance(slot, _Slot)
        ]
        self._flat = len(self._top) == len(slots) == len(self.dimensions)
        self._has_branches = any(dimension.parent for dimension in self.dimensions)

    def active(self, point: Sequence[float | None]) -> Point:
        """`point` with None for each dimension that its choices switch off."""
        if not self._has_branches:
            return tuple(point)
        kept: list[float | None] = []
        for dimension, value in zip(self.dimensions, point, strict=True):
            parent = dimension.parent
            kept.append(value if parent is None or kept[parent[0]] == parent[1] else None)
        return tuple(kept)

    def params(self, point: Sequence[float | None]) -> Params:
        """What the trial receives. Inactive entries of `point` are ignored."""
        built: Params = _build(self._template, point)
        return built

    def point(self, params: Mapping[str, Any]) -> Point | None:
        """The reverse of `params`, or None if they lie outside the space. Extra top-level names pass."""
        if self._flat and (point := self._obvious_point(params)):
            return point
        found: dict[int, float] = {}
        if isinstance(self._template, dict):
            params = {name: params[name] for name in self._template if name in params}
        if not self._match(self._template, params, found):
            return None
        return tuple(map(found.get, range(len(self.dimensions))))

    def complete(self, params: Mapping[str, Any], key: Key) -> Point:
        """The point for parameters that a user wrote. One left out takes its median, or its first option."""
        found: dict[int, float] = {}
        if "_name" in params and "_name" not in self.names():  # It only says what this setting is called.
            params = {name: value for name, value in params.items() if name != "_name"}
        self._complete(self._template, params, found, key)
        defaults = (d.domain.quantile(0.5 if isinstance(d.domain, Range) else 0) for d in self.dimensions)
        return self.active([found.get(index, default) for index, default in enumerate(defaults)])

    def names(self) -> set[str]:
        """Every dotted name that some trial's parameters can hold."""
        return set(_names(self._template, ""))

    def examples(self) -> Iterator[Params]:
        """Parameters that between them show every option, both ends of every range, and every two branches together."""
        usual = [d.domain.quantile(0.5 if isinstance(d.domain, Range) else 0) for d in self.dimensions]
        singles: list[dict[int, float]] = [{}]
        branches: list[list[dict[int, float]]] = []
        for index, dimension in enumerate(self.dimensions):
            domain, needed = dimension.domain, self._choices_for(dimension)
            if isinstance(domain, Range):
                singles += [needed | {index: domain.quantile(share)} for share in (0.001, 0.999)]
            else:
                singles += [needed | {index: option} for option in range(domain.size)]
                named = [at for at, one in enumerate(domain.options) if isinstance(one, Mapping) and "_name" in one]
                branches.append([needed | {index: option} for option in named])
        pairs = (a | b for first, second in combinations(branches, 2) for a, b in product(first, second))
        for chosen in chain(singles, pairs):
            yield self.params([chosen.get(index, value) for index, value in enumerate(usual)])

    def _choices_for(self, dimension: Dimension) -> dict[int, float]:
        """The option that each choice above the dimension has to take for it to be active."""
        if dimension.parent is None:
            return {}
        index, option = dimension.parent
        return self._choices_for(self.dimensions[index]) | {index: option}

    def _parse(self, node: Any, key: Key, name: str, parent: tuple[int, int] | None) -> Any:
        if isinstance(node, Mapping):
            if any(str(k).lower() in ("_type", "_value") for k in node):
                return self._parse_parameter(node, key, name, parent)
            _check_keys(node, key)
            return {k: self._parse(v, (*key, key_text(k)), _join(name, k), parent) for k, v in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(self._parse(v, (*key, i), _join(name, i), parent) for i, v in enumerate(node))
        if hasattr(node, "tolist"):  # an array of another library, through the Python API
            return node.tolist()
        if isinstance(node, float) and not math.isfinite(node):
            raise InputError(f"{node} cannot be passed as JSON. Quote it, or use a large number.", key)
        if node is not None and not isinstance(node, str | int | float):
            raise InputError(f"a {type(node).__name__} cannot be passed as JSON. Use a name for it.", key)
        return node

    def _parse_parameter(self, node: Mapping[str, Any], key: Key, name: str, parent: tuple[int, int] | None) -> _Slot:
        for needed in ("_type", "_value"):
            if _field(node, needed) is None:
                others = [f"'{k}'" for k in node if str(k).lower() not in ("_type", "_value")]
                hint = f" Did you mean '{needed}' for {others[0]}?" if others else ""
                raise InputError(f"'{needed}' is missing.{hint}", key)
        self.ignored += [(*key, k) for k in node if not str(k).startswith("_")]
        written, value = str(_field(node, "_type")), _field(node, "_value")
        kind, index, value_key = written.strip().lower(), len(self.dimensions), (*key, "_value")
        if kind not in TYPES:
            search = kind in ("layer_choice", "input_choice", "mutable_layer")
            hint = " Architecture search is out of scope." if search else did_you_mean(kind, TYPES)
            raise InputError(f"unknown type '{written}'.{hint}", (*key, "_type"))
        if kind != "choice":
            self.dimensions.append(Dimension(name, parse_range(kind, value, value_key), parent, key))
            return _Slot(index)
        value = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(value, list | tuple) or not value:
            raise InputError(f"choice takes a list of one or more options, not {value!r:.60}.", value_key)
        # An option listed twice would be run twice. Its first place in the list is kept, for messages.
        distinct: dict[str, int] = {}
        for place, option in enumerate(value):
            distinct.setdefault(repr(option), place)
        places = list(distinct.values())
        self.dimensions.append(Dimension(name, Choice(tuple(value[p] for p in places)), parent, key))
        options = [self._parse(value[p], (*value_key, p), name, (index, i)) for i, p in enumerate(places)]
        plain = {repr(option): i for i, option in enumerate(options) if _is_plain(option)}
        self.overlaps |= len(plain) < len(options)
        return _Slot(index, tuple(options), plain)

    def _complete(self, template: Any, value: Any, found: dict[int, float], key: Key) -> None:
        if self._match(template, value, found):
            return
        if isinstance(value, str) and self._match(template, _unquoted(value), found):
            return
        if isinstance(template, dict) and isinstance(value, Mapping):
            parts = _by_text(template)
            for name, item in _regrouped(_by_text(value), parts, key).items():
                self._complete(parts[name], item, found, (*key, name))
            return
        if not isinstance(template, _Slot):
            raise InputError(f"{value!r:.60} does not fit the search space here.", key)
        domain = self.dimensions[template.index].domain
        if isinstance(domain, Range):
            step = f" in steps of {domain.step}" if domain.step else ""
            raise InputError(f"{value!r:.60} is not a number from {domain.low} to {domain.high}{step}.", key)
        given = value if isinstance(value, Mapping) else {"_name": value}
        for index, option in enumerate(template.options):
            if isinstance(option, dict) and "_name" in option and option["_name"] == given.get("_name"):
                found[template.index] = index
                self._complete(option, given, found, key)
                return
        labels = [o.get("_name", o) if isinstance(o, Mapping) else o for o in domain.options]
        raise InputError(f"{value!r:.60} is not one of the options {labels!r:.200}.", key)

    def _obvious_point(self, params: Mapping[str, Any]) -> Point | None:
        """A fast path for flat spaces, which matters with a long history. None means that `_match` has to decide."""
        point = []
        for name, domain, plain in self._top:
            value: Any = params.get(name)
            kind = type(value)
            if isinstance(domain, Choice):
                value = plain.get(repr(value)) if name in params else None
            elif kind is float and domain.step is None:
                value = value if domain.low < value < domain.high else None
            elif kind is int and domain.type == "randint":
                value = value if domain.low <= value <= domain.high else None
            else:
                value = domain.snap(value) if domain.holds(value) else None
            if value is None:
                return None
            point.append(value)
        return tuple(point)

    def _match(self, template: Any, value: Any, found: dict[int, float], exact: bool = False) -> bool:
        """Unless `exact`, what has been through JSON fits too: 1 for 1.0, a list for a tuple, text for a key."""
        if isinstance(template, _Slot):
            return self._match_parameter(template, value, found, exact)
        if isinstance(template, dict):
            if not isinstance(value, Mapping):
                return False
            if not exact:
                template, value = _by_text(template), _by_text(value)
            if set(map(repr, template)) != set(map(repr, value)):
                return False
            return all(self._match(part, value[name], found, exact) for name, part in template.items())
        if isinstance(template, list | tuple):
            if not isinstance(value, type(template) if exact else (list, tuple)) or len(template) != len(value):
                return False
            return all(self._match(part, item, found, exact) for part, item in zip(template, value, strict=True))
        if exact:
            return repr(template) == repr(value)
        return bool(template == value) and isinstance(template, bool) == isinstance(value, bool)

    def _match_parameter(self, slot: _Slot, value: Any, found: dict[int, float], exact: bool) -> bool:
        domain = self.dimensions[slot.index].domain
        if isinstance(domain, Range):
            if not domain.holds(value) or (exact and type(domain.snap(value)) is not type(value)):
                return False
            found[slot.index] = domain.snap(value)
            return True
        if _is_plain(value) and repr(value) in slot.plain:
            found[slot.index] = slot.plain[repr(value)]
            return True
        # An option of the very type comes before one that is only equal.
        for strictly in (True,) if exact else (True, False):
            for index, option in enumerate(slot.options):
                inner: dict[int, float] = {slot.index: index}
                if self._match(option, value, inner, strictly):
                    found.update(inner)
                    return True
        return False


def flatten(params: Mapping[str, Any], prefix: str = "") -> Params:
    """Nested mappings as one, with dotted names."""
    flat: Params = {}
    for name, value in params.items():
        dotted = name if type(name) is str and not prefix else _join(prefix, name)
        # Most values are numbers, which are much quicker to tell than a mapping is.
        if not isinstance(value, (float, int)) and isinstance(value, Mapping) and value:
            flat.update(flatten(value, dotted))
        else:
            flat[dotted] = value
    return flat


def with_listed_values(node: Any) -> Any:
    """Turns each `_value` that is a tuple into a list. Only the tuples that a trial gets have to stay tuples."""
    if isinstance(node, dict):
        return {
            name: with_listed_values(list(part) if name == "_value" and isinstance(part, tuple) else part)
            for name, part in node.items()
        }
    return type(node)(map(with_listed_values, node)) if isinstance(node, list | tuple) else node


def _regrouped(given: Mapping[str, Any], parts: Mapping[str, Any], key: Key) -> dict[str, Any]:
    """The given values by the names of the space's `parts`. `a.b: 1` and `a: {b: 1}` stand for each other."""
    grouped: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    waiting = list(given.items())
    for name, value in waiting:
        if name in parts:
            grouped[name] = value
        elif outer := max((part for part in parts if name.startswith(f"{part}.")), key=len, default=None):
            inner.setdefault(outer, {})[name.removeprefix(f"{outer}.")] = value
        elif isinstance(value, Mapping) and any(part.startswith(f"{name}.") for part in parts):
            waiting += [(_join(name, below), item) for below, item in value.items()]
        else:
            raise InputError(f"the search space has no such parameter.{did_you_mean(name, parts)}", (*key, name))
    for name, values in inner.items():
        own = grouped.get(name, {})
        grouped[name] = {**(own if isinstance(own, Mapping) else {"_name": own}), **values}
    return grouped


def _build(template: Any, point: Sequence[Any]) -> Any:
    if isinstance(template, _Slot):
        value = point[template.index]
        return _build(template.options[int(value)], point) if template.options else value
    if isinstance(template, dict):
        return {name: _build(part, point) for name, part in template.items()}
    if isinstance(template, list | tuple):
        return type(template)(_build(part, point) for part in template)
    return template


def _names(template: Any, prefix: str) -> Iterator[str]:
    if isinstance(template, _Slot):
        for option in template.options:
            yield from _names(option, prefix)
    elif isinstance(template, dict):
        for name, part in template.items():
            yield _join(prefix, name)
            yield from _names(part, _join(prefix, name))


def _refuse_lookalike(node: Any, key: Key) -> None:
    """A scalar at the top level is a constant. A list or mapping without a parameter is most likely a mistake."""
    if _has_parameter(node):
        return
    if isinstance(node, Mapping):
        raise InputError("expected {_type: ..., _value: [...]}, with the leading underscores.", key)
    if isinstance(node, list | tuple):
        raise InputError("a bare list is ambiguous. Did you mean {_type: choice, _value: [...]}?", key)
    if node is None:
        raise InputError("has no value. Indent its _type and _value under it.", key)


def _has_parameter(node: Any) -> bool:
    if isinstance(node, Mapping):
        return any(str(k).lower() in ("_type", "_value") or _has_parameter(v) for k, v in node.items())
    return isinstance(node, list | tuple) and any(map(_has_parameter, node))


def _check_keys(node: Mapping[Any, Any], key: Key) -> None:
    for name in node:
        if not _is_plain(name) or (isinstance(name, float) and not math.isfinite(name)):
            raise InputError(f"the key {name!r:.60} cannot be passed as JSON. Use text or a finite number.", key)
    if len(_by_text(node)) < len(node):
        raise InputError("two of its keys are the same as text, as 1 and '1' are. Remove one.", key)


def _by_text(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {key_text(name): item for name, item in mapping.items()}


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def _unquoted(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _field(node: Mapping[str, Any], name: str) -> Any:
    return next((value for key, value in node.items() if str(key).lower() == name), None)


def _join(prefix: str, name: object) -> str:
    return f"{prefix}.{key_text(name)}" if prefix else key_text(name)
