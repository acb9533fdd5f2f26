"""Starts a trial's command as bash would, but without bash where that changes nothing."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import subprocess

# Words made of harmless characters and of quotes that expand nothing.
_SIMPLE = re.compile(r"""(?:[\w@%+=:,./ -]|'[^']*'|"[^"$`\\]*")+""")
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

    words = _plain_words(command, env)
    if words:
        with contextlib.suppress(OSError):  # bash words the error better, and runs scripts that lack a #! line
            return start(words)
    return start([shutil.which("bash") or "/bin/sh", "-c", command])


def _plain_words(command: str, env: dict[str, str]) -> list[str]:
    command = command.strip()
    if "BASH_ENV" in env or not _SIMPLE.fullmatch(command):
        return []
    words = shlex.split(command) if "'" in command or '"' in command else command.split(" ")
    if "" in words or "=" in words[0] or words[0] in _BUILT_IN or f"BASH_FUNC_{words[0]}%%" in env:
        return []
    return words
