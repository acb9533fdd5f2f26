"""What tuners and assessors import from NNI, for a Python that lacks the genuine package."""

from __future__ import annotations

import json
from typing import Any

from . import assessor, parameter_expressions, tuner, utils
from .tuner import NoMoreTrialError
from .utils import ClassArgsValidator

__all__ = ["ClassArgsValidator", "NoMoreTrialError", "assessor", "parameter_expressions", "tuner", "utils"]

load = json.loads


def dump(value: Any, **options: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist(), **options)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"nni.{name} needs the genuine package. Run: pip install nni==3.0 'setuptools<80'")
