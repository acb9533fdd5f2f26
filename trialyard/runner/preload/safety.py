"""Watches a fork server's imports for anything that would make a forked trial differ from a fresh one."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import stat
import sys
import tempfile
import time
import warnings
from typing import Any, Callable, Iterator

from trialyard.runner.preload.wire import GPUS, OWN_VARIABLES

ARGUMENTS = "sys.argv"
SETTLE_S = 0.5  # How long to wait for threads that are about to end.

_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_READ_BY_NATIVE_CODE = re.compile(r".*_(NUM|MAXIMUM)_THREADS|(OMP|GOMP|KMP|MKL|OPENBLAS|NPY|ATEN|TF)_.*")
_SETS_VARIABLE = re.compile(
    r"""^[^#\n]*?(?:environ\[(?=\S+\] *=[^=])|(?:environ\.setdefault|putenv)\()["'](\w+)""", re.M
)


class Unsafe(Exception):
    """Why trials have to start cold."""


class ImportWatch:
    """A context for the imports. `refuse` ends the process at once, as a module may catch any exception.

    If `strict`, a look at the arguments is refused too: the module may be about to do the trial's work.
    """

    def __init__(self, refuse: Callable[[str], None], strict: bool) -> None:
        self.argv = _watched_argv(self._read_arguments)  # A module may keep it.
        self.reads: dict[str, str] = {}  # For each value that may differ between trials, the module that read it.
        self.files: list[int] = []  # The descriptors that the imports left open.
        self._refuse = refuse
        self._strict = strict
        self._variables: set[str] = set()
        self._folders: dict[str, str] = {}
        self._fds = _open_fds()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        self._replace(os.environ, "__class__", _watched_environ(self._read))
        self._replace(sys, "argv", self.argv)
        mkdtemp = tempfile.mkdtemp

        def noting(*args: Any, **keywords: Any) -> Any:
            folder = mkdtemp(*args, **keywords)
            self._folders[folder] = _importing()
            return folder

        self._replace(tempfile, "mkdtemp", noting)

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _replace(self, owner: object, name: str, value: object) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _read_arguments(self) -> None:
        if self._strict:
            self._refuse(f"{_importing()} reads {ARGUMENTS}")
        self.reads.setdefault(ARGUMENTS, _importing())

    def _read(self, name: str) -> None:
        self._variables.add(name)
        if name in OWN_VARIABLES:
            self._refuse(f"{_importing()} reads {name} as it is imported, and each trial has its own")
        if name == GPUS:
            self.reads.setdefault(GPUS, _importing())

    def check(self, script: str | None) -> None:
        """Raises Unsafe if the imports have left anything that a fork would lose, or that trials would share."""
        self._check_files()
        with open("/proc/self/maps", "rb") as maps:
            if re.search(rb" rw.s .* \(deleted\)$", maps.read(), re.M):
                raise Unsafe("an import made shared memory or a multiprocessing lock, which trials would share")
        _check_threads()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            raise Unsafe("an import started a process, which trials would share")
        if any(signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)):
            raise Unsafe("an import set a timer, which a fork loses")
        for folder, module in self._folders.items():
            # Its folder is used only for RPC.
            if os.path.exists(folder) and not module.startswith("torch.distributed."):
                raise Unsafe(f"{module} makes a temporary folder as it is imported, which trials would share")
        for name, loaded in list(sys.modules.items()):
            values = list(vars(loaded).values()) if type(loaded) is type(sys) else []
            if any(type(value) is dict and "TRIALYARD_ATTEMPT" in value for value in values):
                raise Unsafe(f"{name} keeps a copy of the environment, and each trial has its own")
        for name in _set_before_imports(script) if script else ():
            if name in self._variables or _READ_BY_NATIVE_CODE.fullmatch(name):
                raise Unsafe(f"{script} sets {name}, too late for modules that are loaded already. Set it under `env`")

    def _check_files(self) -> None:
        opened = {fd: path for fd, path in _open_fds().items() if fd not in self._fds}
        torch_cuda = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
        if torch_cuda() or any(path.startswith("/dev/nvidia") for path in opened.values()):
            raise Unsafe("an import has started CUDA, which does not survive a fork")
        for fd, path in opened.items():
            status = os.fstat(fd)
            if (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)) and status.st_nlink:
                self.files.append(fd)
            elif path not in _HARMLESS_DEVICES:
                what = path if path.startswith("/") else f"a {path.partition(':')[0].replace('anon_inode', 'handle')}"
                raise Unsafe(f"an import left {what} open, which trials would share")


def _watched_environ(read: Callable[[str], None]) -> type:
    copying: Iterator[str] = iter(())

    class Environ(type(os.environ)):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            nonlocal copying
            copying = iter(list(super().__iter__()))  # A copy for a subprocess reads them all, in this order.
            return super().__iter__()  # type: ignore[no-any-return]

        def __getitem__(self, name: str) -> Any:
            nonlocal copying
            if next(copying, None) != name:
                copying = iter(())
                read(name)
            return super().__getitem__(name)

        def __setitem__(self, name: str, value: str) -> None:
            read(name)  # The trial's own value would replace it.
            super().__setitem__(name, value)

    return Environ


def _watched_argv(read: Callable[[], object]) -> list[str]:
    class Argv(list):  # type: ignore[type-arg]
        def __getitem__(self, at: Any) -> Any:
            if at != 0:
                read()
            return super().__getitem__(at)

        def __iter__(self) -> Iterator[str]:
            read()
            return super().__iter__()

        def __contains__(self, word: object) -> bool:
            read()
            return super().__contains__(word)

        def __len__(self) -> int:
            read()
            return super().__len__()

    return Argv(sys.argv)


def _importing() -> str:
    """The module whose top level is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _open_fds() -> dict[int, str]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The descriptor of the listing itself is closed by now.
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def _check_threads() -> None:
    if len(sys._current_frames()) > 1:
        raise Unsafe("an import started a Python thread, which a fork loses")
    # A pool that is made for forking, as OpenBLAS's is, shuts down at the first fork. OpenMP's would hang a child.
    if not (pid := _quiet_fork()):
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    deadline = time.monotonic() + SETTLE_S
    while _native_threads():
        if time.monotonic() > deadline:
            raise Unsafe("an import started native threads (an OpenMP pool?), which a fork loses")
        time.sleep(0.01)


def _quiet_fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of the very threads that are being looked for.
        return os.fork()


def _native_threads() -> bool:
    for task in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            # That is pyarrow's allocator, whose thread a child does not need.
            if not name.read().startswith("jemalloc"):
                return True
    return False


def _set_before_imports(script: str) -> list[str]:
    with contextlib.suppress(OSError), open(script, errors="replace") as file:
        source = file.read()
        end = max((found.start() for found in re.finditer(r"^ *(from \S+ )?import ", source, re.M)), default=0)
        return _SETS_VARIABLE.findall(source, 0, end)
    return []
