"""Ends a forked trial as the interpreter would, but leaves the preloaded modules standing.

To take those apart would copy most of the server's memory, and cost more than a short trial does.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import signal
import sys
import threading
import weakref
from typing import Any, NoReturn

_FILE: type = io.IOBase.__mro__[1]  # The concrete base, which is quick to test for.
_NO_STREAM = 120  # The interpreter's code for output that could not be written.


class Exit:
    """Made in the server, after the imports."""

    def __init__(self) -> None:
        self._preloaded = frozenset(sys.modules) - {"__main__", "__mp_main__"}
        self._files = _open_files()
        self._libc = ctypes.PyDLL(None)

    def leave(self, code: int) -> NoReturn:
        """`code` is below 0 for a signal."""
        try:
            with contextlib.suppress(BaseException):
                threading._shutdown()  # type: ignore[attr-defined]  # This waits for threads that are not daemons.
            atexit._run_exitfuncs()
            code = code if _flush_streams() else _NO_STREAM
            self._finalize()
            _flush_streams()
        finally:
            if code < 0:
                self._libc.fflush(None)
                signal.signal(-code, signal.SIG_DFL)
                os.kill(os.getpid(), -code)
            self._libc.exit(code)  # This flushes the buffers and runs the exit handlers of C, C++ and Fortran.
            os._exit(code)

    def _finalize(self) -> None:
        """Lets go of the trial's own modules, so that its files are closed and its `__del__` methods run."""
        _each(self._files + _open_files(), "flush")  # The collector may close a file before the buffer on top of it.
        own = [name for name in list(sys.modules) if name not in self._preloaded]
        modules = [weakref.ref(module) for module in map(sys.modules.pop, own) if type(module) is type(sys)]
        gc.collect()
        if len(sys._current_frames()) > 1:  # Daemon threads go on to the end, and may use what is left.
            return
        for module in filter(None, (reference() for reference in reversed(modules))):
            for name in reversed(list(vars(module))):
                if not name.startswith("__"):
                    vars(module)[name] = None
        gc.collect()
        _flush_streams()
        _each(self._files + _open_files(), "close")


def _open_files() -> list[Any]:
    """The file objects that are open for writing, oldest first, without standard streams and frozen objects."""
    found = []
    for file in [one for one in gc.get_objects() if issubclass(type(one), _FILE)]:
        with contextlib.suppress(Exception):
            if file.writable() and file.fileno() > 2:
                found.append(file)
    return found


def _each(files: list[Any], method: str) -> None:
    """Calls the method on the outer layers first: text, then compressors and the like, buffers, and raw files."""
    depth: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    for file in sorted(files, key=lambda file: depth.get(type(file), 1)):
        if method == "close" or type(file) in depth:  # To flush a compressor would change its bytes.
            with contextlib.suppress(Exception):
                getattr(file, method)()


def _flush_streams() -> bool:
    written = True
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            written = False
    return written
