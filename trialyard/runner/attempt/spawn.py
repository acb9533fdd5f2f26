"""Starts a trial's command as bash would, but without bash where that changes nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
from typing import Any

from trialyard.runner.attempt.pipelines import has_own_start_file, shell_argv

# Words made of harmless characters and of quotes that expand nothing.
_SIMPLE = re.compile(r"""(?:[\w@%+=:,./ -]|'[^']*'|"[^"$`\\]*")+""")
_FRESH: dict[str, Any] = {"setsid": True, "setsigdef": (signal.SIGPIPE, signal.SIGXFSZ)}  # Python ignores these two
_BUILT_IN = frozenset(
    [
        ".",
        ":",
        "[",
        "alias",
        "builtin",
        "cd",
        "command",
        "declare",
        "echo",
        "eval",
        "exec",
        "exit",
        "export",
        "false",
        "kill",
        "let",
        "printf",
        "pwd",
        "read",
        "set",
        "source",
        "test",
        "time",
        "trap",
        "true",
        "type",
        "ulimit",
        "umask",
        "unset",
        "wait",
    ]
)


def spawn(
    command: str, cwd: str, env: dict[str, str], stdout: int, stderr: int, new_session: bool = True
) -> subprocess.Popen[bytes]:
    def start(argv: list[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=new_session,
        )

    words = plain_words(command, env)
    if words:
        with contextlib.suppress(OSError):  # bash words the error better, and runs scripts that lack a #! line
            return start(words)
    return start(shell_argv(command))


class Spawned:
    """As much of a Popen as the runner needs, which reaps its children itself."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None


def spawn_trial(
    command: str, cwd: str, env: dict[str, str], stdout: int, stderr: int
) -> Spawned | subprocess.Popen[bytes]:
    """`spawn` at half the cost. It changes directory for a moment, so the caller must have no other thread."""
    words = plain_words(command, env)
    if words and _keep_files_from_children():
        home = os.getcwd()
        try:
            os.chdir(cwd)
            streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0)]
            streams += [(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)]
            program = words[0] if "/" in words[0] else shutil.which(words[0], path=env.get("PATH", os.defpath))
            if program:
                return Spawned(os.posix_spawn(program, words, env, file_actions=streams, **_FRESH))
        except (OSError, NotImplementedError):  # `spawn` has a way, or else the words for it
            pass
        finally:
            os.chdir(home)
    return spawn(command, cwd, env, stdout, stderr)


@functools.lru_cache(maxsize=None)
def _keep_files_from_children() -> bool:
    """Python does so with those that it opens. The mailbox's lock is inherited, and a platform may add others."""
    try:
        numbers = [int(name) for name in os.listdir("/proc/self/fd")]
    except OSError:
        return False
    for fd in numbers:
        if fd > 2:
            with contextlib.suppress(OSError):
                os.set_inheritable(fd, False)
    return hasattr(os, "posix_spawn")


def plain_words(command: str, env: dict[str, str]) -> list[str]:
    command = command.strip()
    if has_own_start_file(env) or not _SIMPLE.fullmatch(command):
        return []
    words = shlex.split(command) if "'" in command or '"' in command else command.split(" ")
    if "" in words or "=" in words[0] or words[0] in _BUILT_IN or f"BASH_FUNC_{words[0]}%%" in env:
        return []
    return words
