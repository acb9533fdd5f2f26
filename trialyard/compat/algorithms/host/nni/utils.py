"""The helpers of `nni.utils` that tuners and assessors use."""

from __future__ import annotations

import copy
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from . import parameter_expressions


def _trial_side() -> Any:
    """By its path, as this Python may not have Trialyard."""
    spec = importlib.util.spec_from_file_location(
        "_nni_utils", Path(__file__).parents[4] / "runner/bundle/shims/nni/utils.py"
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_shared = _trial_side()
OptimizeMode = _shared.OptimizeMode
extract_scalar_reward = _shared.extract_scalar_reward
merge_parameter = _shared.merge_parameter


class NodeType:
    ROOT, TYPE, VALUE, INDEX, NAME = "root", "_type", "_value", "_index", "_name"


class MetricType:
    FINAL, PERIODICAL, REQUEST_PARAMETER = "FINAL", "PERIODICAL", "REQUEST_PARAMETER"


class ClassArgsValidator:
    """Each helper gives a test that the `schema` package takes as a rule."""

    def validate_class_args(self, **kwargs: Any) -> None:
        """Raises for arguments that are wrong."""

    def choices(self, key: str, *args: Any) -> Any:
        return _rule(lambda value: value in args, f"{key} must be one of {args}")

    def range(self, key: str, keyType: type, start: Any, end: Any) -> Any:
        wanted = f"{key} must be of type {keyType.__name__}, from {start} to {end}"
        return _rule(lambda value: isinstance(value, keyType) and start <= value <= end, wanted)

    def path(self, key: str) -> Any:
        return _rule(
            lambda value: isinstance(value, str) and os.path.exists(value), f"{key} must be a path that exists"
        )


def _rule(holds: Any, message: str) -> Any:
    def rule(value: Any) -> bool:
        if not holds(value):
            raise ValueError(message)
        return True

    return rule


def extract_scalar_history(trial_history: list[Any], scalar_key: str = "default") -> list[Any]:
    return [extract_scalar_reward(value, scalar_key) for value in trial_history]


def convert_dict2tuple(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return tuple((key, convert_dict2tuple(value[key])) for key in sorted(value))


def split_index(params: Any) -> Any:
    """What `json2parameter` gave, with each choice's {_index, _value} reduced to the value."""
    while isinstance(params, dict) and "_index" in params:
        params = params["_value"]
    return {key: split_index(value) for key, value in params.items()} if isinstance(params, dict) else params


def json2space(x: Any, oldy: Any = None, name: str = NodeType.ROOT) -> list[str]:
    """A name for each parameter of the space `x`. With a setting `oldy`, only for those in its branches."""
    if not (isinstance(x, dict) and "_type" in x):
        return [found for _, part, old, label in _parts(x, oldy, name) for found in json2space(part, old, label)]
    name = f"{name}-{x['_type']}"
    if x["_type"] != "choice":
        return [name]
    if oldy is None:
        return [*json2space(x["_value"], None, name), name]
    return [*json2space(x["_value"][oldy["_index"]], oldy["_value"], f"{name}[{oldy['_index']}]"), name]


def json2parameter(
    x: Any, is_rand: Any, random_state: Any, oldy: Any = None, Rand: bool = False, name: str = NodeType.ROOT
) -> Any:
    """The setting `oldy`, with a new draw for each parameter whose name `is_rand` marks."""
    if not isinstance(x, (dict, list)):
        return copy.deepcopy(x)
    if isinstance(x, list) or "_type" not in x:
        made = {
            key: json2parameter(part, is_rand, random_state, old, Rand, label)
            for key, part, old, label in _parts(x, oldy, name)
        }
        return made if isinstance(x, dict) else list(made.values())
    name = f"{name}-{x['_type']}"
    if not (Rand or is_rand[name]):
        return copy.deepcopy(oldy)
    if x["_type"] != "choice":
        return getattr(parameter_expressions, x["_type"])(*x["_value"], random_state)
    index = random_state.randint(len(x["_value"]))
    return {"_index": index, "_value": json2parameter(x["_value"][index], is_rand, random_state, None, True)}


def _parts(node: Any, old: Any, name: str) -> list[tuple[Any, Any, Any, str]]:
    keys: Any = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [(key, node[key], old[key] if old else None, f"{name}[{key}]") for key in keys]
