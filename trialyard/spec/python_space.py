"""Converts a search space as it is written in Python to the form that a file has."""

import enum
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field
from typing import Any

from trialyard.errors import InputError, Key
from trialyard.runner.function.options import with_objects
from trialyard.spec import literals, plugins
from trialyard.spec.distributions import Distribution, choice
from trialyard.spec.foreign_distributions import as_distribution, is_distribution
from trialyard.spec.node import MAX_DEPTH, TOO_DEEP, Node, fold
from trialyard.spec.objects import distinct_names, is_scalar, short_name

# Other tuners describe a parameter with these keys. Such a dict must not pass for a group of parameters.
_BOUNDS = {"min", "max", "low", "high"}
_OPTIONS = {"value", "values", "choices", "bounds"}
_DESCRIBING = {*_BOUNDS, *_OPTIONS, "type", "distribution", "q", "step", "log"}


@dataclass(frozen=True)
class Converted:
    space: dict[str, Any]  # as in a file, with a name in place of each object
    objects: dict[str, Any] = field(default_factory=dict)  # by their names, which differ from all text in the space

    def with_objects(self, params: dict[str, Any]) -> dict[str, Any]:
        """A copy of a trial's parameters with the objects themselves, which are not copied."""
        restored: dict[str, Any] = with_objects(params, self.objects)
        return restored

    def with_names(self, value: Any) -> Any:
        """The reverse of `with_objects`. An object that is not in the space goes by its short name."""
        if not self.objects:
            return value
        for name, thing in self.objects.items():
            if thing is value:
                return name
        if isinstance(value, Mapping):
            return {key: self.with_names(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.with_names, value))
        return value if is_scalar(value) or _is_numpy_scalar(value) else short_name(value)


def convert(space: Any, *, objects: bool = True, tuner: Any = None) -> Converted:
    """Without `objects`, an option has to be plain data. Raises InputError, whose key starts with searchSpace.

    A space that is valid in a file keeps its meaning. So does any space for a `tuner` that reads it by itself.
    """
    key: Key = ("searchSpace",)
    if not isinstance(space, Mapping) or not space:
        raise InputError('give a dict of one or more parameters, such as {"lr": trialyard.loguniform(1e-5, 1)}.', key)
    reader = _Reader(objects)
    if _is_written_for_nni(tuner) or _is_file_parameter(space):
        read = reader.as_in_a_file(space, key)
    else:
        read = {name: reader.entry(node, (*key, literals.key_text(name))) for name, node in space.items()}
    named = distinct_names(reader.objects.values(), reader.texts)
    return Converted(_with_names(read, {id(thing): name for name, thing in named.items()}), named)


def with_converted_space(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of an experiment whose trials are commands, with the search space as a file has it."""
    tuner = next((value for name, value in config.items() if fold(name) in ("tuner", "advisor") and value), None)
    return {
        name: convert(value, objects=False, tuner=tuner).space if fold(name) == "searchspace" and value else value
        for name, value in config.items()
    }


@dataclass(frozen=True)
class _Object:
    """Stands for an object until all of them have been seen, and can be given names that differ."""

    identity: int


class _Reader:
    def __init__(self, takes_objects: bool) -> None:
        self._takes_objects = takes_objects
        self.objects: dict[int, Any] = {}
        self.texts: set[str] = set()

    def entry(self, node: Any, key: Key) -> Any:
        """The value of a name at the top of the space."""
        if literals.is_marked(node) or _holds(node, _is_file_parameter, key):
            return self.as_in_a_file(node, key)
        read = self._parameter(node, key)
        if read is None or (isinstance(read, dict) and not _holds(read, _is_file_parameter, key)):
            return {"_type": "choice", "_value": [read]}  # In a file, these constants are taken for mistakes.
        return read

    def _parameter(self, node: Any, key: Key) -> Any:
        """The value of a name, where a list is a choice."""
        if is_distribution(node):
            return self._distribution(node, key)
        if isinstance(node, Mapping) and not _is_file_parameter(node):
            _refuse_description(node, key)
            return self._group(node, key)
        if type(node) is tuple and _holds(node, is_distribution, key):
            return self._option(node, key)
        if _is_collection(node):
            _refuse_ambiguous(node, key)
            return self._distribution(_located(choice, node, key), key)
        return self._option(node, key)

    def _group(self, node: Mapping[Any, Any], key: Key) -> dict[Any, Any]:
        return {name: self._parameter(part, (*key, literals.key_text(name))) for name, part in node.items()}

    def _distribution(self, node: Any, key: Key) -> dict[str, Any]:
        given = _located(as_distribution, node, key)
        if given.type != "choice":
            return {"_type": given.type, "_value": list(given.value)}
        return {"_type": "choice", "_value": [self._option(one, (*key, i)) for i, one in enumerate(given.value)]}

    def _option(self, node: Any, key: Key) -> Any:
        """What a trial gets as it is written, apart from the distributions in it."""
        if len(key) > MAX_DEPTH:
            raise InputError(TOO_DEEP, key[:3])
        if is_distribution(node):
            return self._distribution(node, key)
        if _is_file_parameter(node):
            return self.as_in_a_file(node, key)
        if _is_branch(node, key):
            return self._group(node, key)
        # Another kind of mapping, such as a defaultdict or a config with attributes, has to arrive as what it is.
        if _is_plain_mapping(node) and (type(node) is dict or not self._takes_objects):
            return {name: self._option(part, (*key, literals.key_text(name))) for name, part in node.items()}
        if type(node) in (list, tuple):
            return type(node)(self._option(part, (*key, i)) for i, part in enumerate(node))
        return self._single(node, key)

    def as_in_a_file(self, node: Any, key: Key) -> Any:
        """Around and inside a `_type` and a `_value`, every list is passed on whole."""
        if len(key) > MAX_DEPTH:
            raise InputError(TOO_DEEP, key[:3])
        if _is_array(node):
            node = node.tolist()
        if isinstance(node, Mapping):
            return {name: self.as_in_a_file(part, (*key, literals.key_text(name))) for name, part in node.items()}
        if type(node) in (list, tuple, range) or (key[-1] == "_value" and isinstance(node, list | tuple)):
            parts = (self.as_in_a_file(part, (*key, i)) for i, part in enumerate(node))
            return tuple(parts) if isinstance(node, tuple) else list(parts)
        return self._distribution(node, key) if is_distribution(node) else self._single(node, key)

    def _single(self, node: Any, key: Key) -> Any:
        if _is_numpy_scalar(node):
            node = node.item()
        if not self._takes_objects:
            return _as_data(node, key)
        if not is_scalar(node):
            self.objects[id(node)] = node
            return _Object(id(node))
        if isinstance(node, str):
            self.texts.add(node)
        return node


def _is_written_for_nni(tuner: Any) -> bool:
    """Such a tuner gets the space as it is, and may give a list a meaning of its own."""
    block = Node.of(tuner, ("tuner",)).spelled_out("tuner")
    if not isinstance(block.value, dict):
        return False
    name = block.get("name")
    return bool(block.get("className") or (name and not plugins.find("tuner", name.as_text())))


def _as_data(node: Any, key: Key) -> Any:
    data = os.fspath(node) if isinstance(node, os.PathLike) else literals.builtin(node)
    if data is None or isinstance(data, str | int | float | list | tuple | dict):
        return data
    raise InputError(
        f"{short_name(node)} cannot be passed to a command, which takes only what JSON holds. "
        "Use a name for it, or tune a function with trialyard.tune.",
        key,
    )


def _with_names(node: Any, names: Mapping[int, str]) -> Any:
    if isinstance(node, dict):
        return {name: _with_names(part, names) for name, part in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_with_names(part, names) for part in node)
    return names[node.identity] if isinstance(node, _Object) else node


def _located(read: Any, node: Any, key: Key) -> Distribution:
    try:
        distribution: Distribution = read(node)
    except InputError as error:
        raise InputError(error.message, key) from None
    return distribution


def _refuse_description(node: Mapping[Any, Any], key: Key) -> None:
    parts = {str(name).lower(): part for name, part in node.items()}
    describes = any(name in _OPTIONS or (name in _BOUNDS and _is_number(part)) for name, part in parts.items())
    if describes and parts.keys() <= _DESCRIBING and not _holds(node, is_distribution, key):
        raise InputError(
            "a dict is a group of parameters, and this one seems to describe a single one. Write a list or "
            'trialyard.uniform(low, high), or {"_type": ..., "_value": [...]} with the leading underscores. '
            "To pass the dict itself, write trialyard.choice([{...}]).",
            key,
        )


def _refuse_ambiguous(options: Any, key: Key) -> None:
    """Refuses a bare collection that may as well mean something else than a choice."""
    if not isinstance(options, list | tuple):
        return
    as_list = f"{list(options)!r:.60}"
    if isinstance(options, tuple) and len(options) == 2 and all(map(_is_number, options)):
        low, high = sorted(literals.builtin(options))
        is_whole = isinstance(low, int) and isinstance(high, int)
        between = f"randint({low}, {high + 1})" if is_whole else f"uniform({low}, {high})"
        raise InputError(
            f"a pair is ambiguous. Write trialyard.{between} for any value from one to the other, or {as_list} for "
            f"one of the two. To pass the pair itself, write [{options!r}].",
            key,
        )
    if isinstance(options, tuple) and any(map(_is_number, options)):
        raise InputError(
            f"a tuple with numbers is ambiguous. Write {as_list} for one of its values, "
            f"or [{options!r:.60}] to pass the tuple itself.",
            key,
        )
    # Beside None or text, as in [None, randint(2, 20)], a distribution is plainly one of the options.
    if any(map(is_distribution, options)) and all(is_distribution(one) or _is_number(one) for one in options):
        raise InputError(
            "a list of distributions is ambiguous. Write trialyard.choice([a, b]) to draw from one of them, "
            "or the tuple (a, b) to get a value of each.",
            key,
        )
    for index, option in enumerate(options):
        if _is_plain_mapping(option) and not _is_branch(option, key):
            for name in (name for name, part in option.items() if isinstance(part, list)):
                raise InputError(
                    f"a list inside an option is ambiguous. Write trialyard.choice({option[name]!r:.60}) for one of "
                    "its values. To pass it whole, put trialyard.choice(...) around the outer list.",
                    (*key, index, literals.key_text(name)),
                )


def _holds(node: Any, is_wanted: Any, key: Key, depth: int = 0) -> bool:
    """Whether the node, or anything in its dicts, lists and tuples, is wanted."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP, key[:3])
    parts = node.values() if isinstance(node, Mapping) else node if type(node) in (list, tuple) else ()
    return is_wanted(node) or any(_holds(part, is_wanted, key, depth + 1) for part in parts)


def _is_file_parameter(node: Any) -> bool:
    return isinstance(node, Mapping) and any(str(name).lower() in ("_type", "_value") for name in node)


def _is_branch(option: Any, key: Key) -> bool:
    """A branch is an option that is written like a space of its own."""
    return _is_plain_mapping(option) and ("_name" in option or _holds(option, is_distribution, key))


def _is_plain_mapping(node: Any) -> bool:
    return isinstance(node, Mapping) and all(is_scalar(name) or _is_numpy_scalar(name) for name in node)


def _is_collection(node: Any) -> bool:
    if isinstance(node, str | bytes | enum.Enum) or hasattr(node, "_fields"):  # A named tuple is one object.
        return False
    return isinstance(node, Sequence | Set | ValuesView | Iterator | enum.EnumType) or _is_array(node)


def _is_array(node: Any) -> bool:
    return hasattr(type(node), "tolist") and getattr(node, "ndim", 1) > 0


def _is_numpy_scalar(node: Any) -> bool:
    """A date or a duration does not count, as its `item` may be a bare number of nanoseconds."""
    return type(node).__module__ == "numpy" and getattr(node, "ndim", None) == 0 and node.dtype.kind not in "mM"


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | enum.Enum)
