"""The few helpers of `nni.utils` that trial scripts use. Other names come from the genuine package."""

from __future__ import annotations

import enum
import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class OptimizeMode(enum.Enum):
    Minimize = "minimize"
    Maximize = "maximize"


def merge_parameter(base_params: Any, override_params: dict[str, Any] | None) -> Any:
    """Writes tuned values over a dict's or a namespace's defaults, in place."""
    is_dict = isinstance(base_params, dict)
    for name, value in (override_params or {}).items():
        if not (name in base_params if is_dict else hasattr(base_params, name)):
            raise ValueError(f"the search space has {name!r}, but the script's parameters do not")
        default = base_params[name] if is_dict else getattr(base_params, name)
        if isinstance(default, float) and type(value) is int:
            value = float(value)  # NNI would have given 6.0 for a stepped range
        elif default is not None and not isinstance(value, type(default)):
            raise ValueError(f"{name!r} is {type(default).__name__} in the script, but the space gives {value!r}")
        if is_dict:
            base_params[name] = value
        else:
            setattr(base_params, name, value)
    return base_params


def extract_scalar_reward(value: Any, scalar_key: str = "default") -> Any:
    reward = value.get(scalar_key) if isinstance(value, dict) else value
    if not isinstance(reward, (int, float)):
        raise RuntimeError(f"a result must be a number, or a dict with a number under {scalar_key!r}")
    return reward


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    sys.modules["nni"]._load_genuine(f"nni.utils.{name}", ImportError)
    return getattr(importlib.import_module("nni.utils"), name)
