"""Divides what a function returns into metrics, which are reported, and models, which are saved."""

from __future__ import annotations

import enum
import numbers
import os
import sys
from typing import Any, Sequence

from trialyard import trial

FOLDER = "returned"  # In the trial's output folder.
SUFFIX = ".pickle"
MODEL = "model"
_LONGEST_TEXT = 200
_MOST_METRICS = 1000  # A mapping with more numbers is data, such as predictions.


def divided(result: Any, objectives: Sequence[str], has_reported: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics and the models, each by name. Raises TypeError for a result that has no clear meaning.

    A function that has reported its metrics, as through a callback, may return a model and nothing else.
    """
    if has_reported and _is_lone_model(result):
        return {}, {MODEL: result}
    metrics: dict[str, Any] = {}
    models = {}
    for key, value in _by_name(result, objectives).items():
        name = str(key)
        leaves = _leaves(name, value)
        is_metrics = len(leaves) <= _MOST_METRICS and all(map(_is_metric, leaves.values()))
        if name in objectives or _is_number(value) or _is_text(value) or (is_metrics and name != MODEL):
            metrics[name] = value
        else:
            models[name] = value
            if name != MODEL and len(leaves) <= _MOST_METRICS:  # A group of metrics may hold a matrix, say.
                metrics.update(
                    {
                        path: leaf
                        for path, leaf in leaves.items()
                        if path in objectives or isinstance(leaf, numbers.Real)
                    }
                )
    return trial._numbers(metrics, "", keep_text=True), models


def file_name(name: str) -> str:
    from urllib.parse import quote

    return quote(name, safe="") + SUFFIX


def is_in_script(thing: Any) -> bool:
    """Whether it is a class or a function that the script or notebook has defined under its own name."""
    if not callable(thing) or getattr(thing, "__module__", None) != "__main__":
        return False
    return vars(sys.modules["__main__"]).get(getattr(thing, "__qualname__", "")) is thing


def save(name: str, model: Any) -> None:
    """Raises whatever pickling does, and then leaves no file."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            # The script's classes go by name. Loading a copy would replace the methods of the user's own class.
            return NotImplemented if is_in_script(thing) else super().reducer_override(thing)

    path = os.path.join(trial.output_dir(), FOLDER, file_name(name))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(path + ".partial", "wb") as file:
            Pickler(file).dump(model)
        os.replace(path + ".partial", path)
    finally:
        if os.path.exists(path + ".partial"):
            os.unlink(path + ".partial")


def _is_lone_model(result: Any) -> bool:
    """A list or an array may well be the scores of folds, whose mean was meant."""
    is_data = isinstance(result, (list, tuple)) or hasattr(result, "items") or hasattr(result, "shape")
    return not (is_data or _is_number(result) or _is_text(result))


def _by_name(result: Any, objectives: Sequence[str]) -> Any:
    if hasattr(result, "items"):
        return result
    parts = list(result) if isinstance(result, (list, tuple)) else [result]
    if getattr(result, "shape", None) == (len(objectives),):
        parts = list(result)
    scores = [part for part in parts if _is_number(part)]
    others = [part for part in parts if not _is_number(part)]
    if len(scores) == len(objectives) and len(others) <= 1:
        # A dict of numbers beside the score may be further metrics or a small model, so it is kept as both.
        further = others[0] if others and _has_only_numbers(others[0]) else {}
        return {**further, **dict(zip(objectives, scores)), **dict(zip([MODEL], others))}
    if len(parts) == len(others) == 2 and isinstance(parts[0], dict):
        return {**parts[0], MODEL: parts[1]}
    kinds = ", ".join(type(part).__name__ for part in parts[:5])
    expected = "a number" if len(objectives) == 1 else f"{len(objectives)} numbers"
    raise TypeError(
        f"the function returned ({kinds}). Return {expected} or a dict of metrics, with or without a model."
    )


def _has_only_numbers(value: Any) -> bool:
    is_small_dict = isinstance(value, dict) and len(value) <= _MOST_METRICS
    return is_small_dict and all(isinstance(item, numbers.Real) for item in value.values())


def _leaves(name: str, value: Any) -> dict[str, Any]:
    """By their dotted names. A data frame has `items` too, and is one leaf."""
    if isinstance(value, type) or not hasattr(value, "items") or getattr(value, "ndim", 1) != 1:
        return {name: value}
    return {path: leaf for key, item in value.items() for path, leaf in _leaves(f"{name}.{key}", item).items()}


def _is_metric(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        is_plain = all(isinstance(item, (int, float, str)) for item in value)
        return is_plain and len(str(value)) <= _LONGEST_TEXT
    return _is_number(value) or _is_text(value)


def _is_text(value: Any) -> bool:
    return value is None or isinstance(value, (str, enum.Enum, os.PathLike))


def _is_number(value: Any) -> bool:
    try:
        trial._number("", value)
    except TypeError:
        return False
    return True
