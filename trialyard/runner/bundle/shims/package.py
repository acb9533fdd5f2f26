"""`trialyard` inside a trial: `trial` and `callbacks`, and behind them the whole package where that is installed."""

from __future__ import annotations

import os
import sys

__path__: list[str]


def _installed(package: str, own: str) -> str | None:
    """The folder of the package that the stand-in in `own` hides."""
    others = [entry for entry in sys.path if os.path.abspath(entry) != os.path.dirname(own)]
    before, sys.path = sys.path, others
    try:
        for finder in sys.meta_path:
            spec = finder.find_spec(package, None) if hasattr(finder, "find_spec") else None
            if spec and spec.origin and os.path.basename(spec.origin) == "__init__.py":
                return os.path.dirname(spec.origin)
    finally:
        sys.path = before
    return None


def _become(namespace: dict[str, object], folder: str) -> None:
    """Runs the hidden package's `__init__.py` in its stand-in."""
    path = namespace["__file__"] = os.path.join(folder, "__init__.py")
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), namespace)


class _Rest:
    """Asked last, for the submodules that the bundle lacks."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name.rpartition(".")[0] != __name__ or not _extend():
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, __path__)


def _extend() -> bool:
    folder = _installed(__name__, __path__[0]) if len(__path__) == 1 else None
    if folder:
        __path__.append(folder)
        _become(globals(), folder)
    return folder is not None


def __getattr__(name: str) -> object:
    if name in ("callbacks", "models", "trial"):
        __import__(f"{__name__}.{name}")
        return sys.modules[f"{__name__}.{name}"]
    if (name in ("__version__", "__all__") or name[:1] != "_") and _extend():
        return getattr(sys.modules[__name__], name)
    raise AttributeError(
        f"module 'trialyard' has no attribute {name!r}: a worker has only `trial`, `callbacks` and `models`"
    )


sys.meta_path.append(_Rest)  # type: ignore[arg-type]
