"""Runs as each Python process of a local trial starts, and makes it load the source that the run began with.

A mirror of the code directory (runner/kept_code.py) does not reach a trial that was running before an edit, nor
a package that was installed with `pip install -e`. For a file that has not been edited, this changes nothing.
"""

from __future__ import annotations

import io
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DIRECTORY, _, _COPY = os.environ.get("TRIALYARD_KEPT_CODE", "").partition("\n")
_RUN_SCRIPT = (
    "import os, runpy, sys; del sys.argv[0]; "
    "sys.path[0] = sys.path[0] or os.path.dirname(os.path.realpath(sys.argv[0])); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
_get_code = SourceFileLoader.get_code
_open_code = getattr(io, "open_code", None)


def _kept_source(path: str) -> bytes | None:
    """What a file held when the run began, if it has been edited since."""
    path = os.path.abspath(path)
    if not path.startswith(_DIRECTORY + "/"):
        return None
    try:
        with open(_COPY + path[len(_DIRECTORY) :], "rb") as copy, open(path, "rb") as original:
            source = copy.read()
            return None if source == original.read() else source
    except OSError:
        return None


def _get_kept_code(loader: SourceFileLoader, name: str) -> Any:
    """For imports. It writes no bytecode, which Python would later take for that of the edited file."""
    source = _kept_source(loader.path)
    return _get_code(loader, name) if source is None else loader.source_to_code(source, loader.path)


def _open_kept_code(path: str) -> Any:
    """For runpy, with which multiprocessing's workers load the main script."""
    assert _open_code
    source = _kept_source(path)
    return _open_code(path) if source is None else io.BytesIO(source)


def _keep_code() -> None:
    SourceFileLoader.get_code = _get_kept_code  # type: ignore[method-assign,assignment]
    if _open_code:
        io.open_code = _open_kept_code
    arguments = getattr(sys, "argv", [""])
    if arguments[0].endswith(".py") and _kept_source(arguments[0]) is not None:
        # Python reads the main script in a way that cannot be redirected, so it starts anew through runpy.
        flags = getattr(sys, "orig_argv", [])[1 : -len(arguments)]
        os.execv(sys.executable, [sys.executable, *flags, "-c", _RUN_SCRIPT, *arguments])


def _run_hidden_module() -> None:
    """A distribution or a site may have a sitecustomize of its own."""
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if _COPY:
    _keep_code()
_run_hidden_module()
