"""Finds the files that a shell command writes, such as the config.yaml in `sed ... template.yaml > config.yaml`."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator

_SEPARATOR = re.compile(r"[;&|()]+")


def written_names(script: str) -> set[str]:
    """Without their folders, which may be in variables."""
    found: set[str] = set()
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):  # The line has a quote that goes on in the next one.
            for is_separator, words in itertools.groupby(list(lexer), lambda word: bool(_SEPARATOR.fullmatch(word))):
                if not is_separator:
                    found.update(map(os.path.basename, _targets(list(words))))
    return found


def _targets(words: list[str]) -> Iterator[str]:
    yield from (word for before, word in itertools.pairwise(words) if before in (">", ">>", "-o"))
    program = os.path.basename(words[0])
    edits = program in ("sed", "perl", "yq") and any(re.match(r"-p?i|--in-?place", word) for word in words)
    if program == "tee" or edits:
        yield from words[1:]
    elif program in ("cp", "mv", "ln"):
        yield words[-1]
