"""Recognises a command that does nothing but run Python."""

from __future__ import annotations

import os
import re
import shlex
from typing import Mapping, NamedTuple

from trialyard.runner.attempt.spawn import plain_words

_PYTHON = re.compile(r"python[\d.]*")
_FLAGS = re.compile(r"-([bBEIOPqsSu]*)(?:([cmWX])(.*))?", re.DOTALL)
_PIECE = re.compile(r"""'[^']*'|"[^"`\\]*"|(?:[ \t]|\\\n)+""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}", re.ASCII)


class Program(NamedTuple):
    """A command without its arguments."""

    interpreter: tuple[str, ...]  # The program and its flags.
    kind: str  # "script", "-m" or "-c"
    target: str


def parse(command: str, env: Mapping[str, str]) -> tuple[Program, list[str]] | None:
    """The program and its arguments. None for a command that is not Python, or that needs a shell."""
    words = plain_words(_PIECE.sub(lambda piece: _expanded(piece[0], env), command.strip()), dict(env))
    if not words or not _PYTHON.fullmatch(os.path.basename(words[0])):
        return None
    interpreter = [words.pop(0)]
    while words and words[0].startswith("-"):
        flags = _FLAGS.fullmatch(words.pop(0))
        if not flags or flags[0] == "-" or (flags[2] and not flags[3] and not words):
            return None
        interpreter += [f"-{flags[1]}"] if flags[1] else []
        if flags[2]:
            option, value = f"-{flags[2]}", flags[3] or words.pop(0)
            if option in ("-c", "-m"):
                return Program(tuple(interpreter), option, value), words
            interpreter += [option, value]
    return (Program(tuple(interpreter), "script", words[0]), words[1:]) if words else None


def _expanded(piece: str, env: Mapping[str, str]) -> str:
    """Does the little of bash's work that cannot go wrong: blank space, and variables in double quotes."""
    if piece[0] not in "'\"":
        return " " if piece.replace("\\\n", "") else ""
    names = [bare or braced for bare, braced in _VARIABLE.findall(piece)]
    if piece[0] == "'" or piece.count("$") != len(names) or not all(name in env for name in names):
        return piece
    return shlex.quote(_VARIABLE.sub(lambda found: env[found[1] or found[2]], piece[1:-1]))
