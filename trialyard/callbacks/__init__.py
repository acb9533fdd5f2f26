"""Callbacks that report a training framework's metrics. docs/callbacks.md describes them.

This package is shipped to workers: Python 3.8+, and a framework is imported only when its callback is asked for.
"""

from __future__ import annotations

TYPE_CHECKING: bool = False  # Without the annotation, jedi would take the imports below for dead code.
if TYPE_CHECKING:
    from trialyard.callbacks.lightgbm import LightGBMCallback
    from trialyard.callbacks.lightning import LightningCallback
    from trialyard.callbacks.transformers import TransformersCallback
    from trialyard.callbacks.xgboost import XGBoostCallback

__all__ = ["LightGBMCallback", "LightningCallback", "TransformersCallback", "XGBoostCallback"]

# The packages that each is for. The first is also the name of its module here.
_FRAMEWORKS = {
    "LightGBMCallback": ["lightgbm"],
    "LightningCallback": ["lightning", "pytorch_lightning"],
    "TransformersCallback": ["transformers"],
    "XGBoostCallback": ["xgboost"],
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _FRAMEWORKS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}. It has {', '.join(__all__)}")
        import importlib

        return getattr(importlib.import_module(f"{__name__}.{_FRAMEWORKS[name][0]}"), name)


def __dir__() -> list[str]:
    """`help` gets every name that is listed, so a callback whose framework is missing is left out."""
    from importlib.util import find_spec

    usable = [name for name, packages in _FRAMEWORKS.items() if any(map(find_spec, packages))]
    return [*usable, *(name for name in globals() if name.startswith("__"))]
