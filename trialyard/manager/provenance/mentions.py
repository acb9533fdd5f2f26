"""Finds out from the source what trials may read besides their arguments.

A runner sees a call of `trial.params()`. It cannot see a program read a variable, or the genuine `nni` read its file.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping

from trialyard.services.source_files import MAX_PROGRAM_BYTES, SourceFile
from trialyard.spec.experiment import Spec

_NAME = re.compile(rb"(?:TRIALYARD|NNI)_[A-Z_]{1,20}|parameter\.cfg|get_next_parameter")
_IMPORT = re.compile(rb"(?:import|from) (trialyard|nni)\b")
_WORD = re.compile(r"[\w.+~/-]+")
_INLINE_PROGRAM = re.compile(r"""(^|\s)(-[ce] +["']|echo |printf |awk )""")


def in_code(spec: Spec, directories: Mapping[str, list[SourceFile]]) -> list[str] | None:
    """Which of our variables, of NNI's ways to get parameters, and of the modules `trialyard` and `nni` are named.

    None if a program cannot be seen, such as one that is installed or is in an image.
    """
    contents = [file.content for files in directories.values() for file in files]
    for section in spec.services:
        folder = section.trial_code_directory or "."
        commands = set(filter(None, spec.commands_on(section)))
        programs = {file.name for file in directories[folder] if file.is_program}
        if not all(_shows_its_program(command, folder, programs) for command in commands):
            return None
        scripts = [file.content.decode(errors="replace") for file in directories[folder] if file.name.endswith("sh")]
        contents += [os.fsencode(text) for text in (*commands, *section.env.values()) if isinstance(text, str)]
        contents += _named_files(folder, {word for text in (*commands, *scripts) for word in _WORD.findall(text)})
    return sorted({name.decode() for text in contents for name in (*_NAME.findall(text), *_IMPORT.findall(text))})


def _shows_its_program(command: str, folder: str, programs: set[str]) -> bool:
    for word in _WORD.findall(command):
        module = word.replace(".", "/")
        name = os.path.normpath(word.removeprefix(f"{folder}/"))
        if programs & {name, f"{module}.py", f"{module}/__main__.py"}:
            return True
    return bool(_INLINE_PROGRAM.search(command))


def _named_files(folder: str, words: Iterable[str]) -> Iterable[bytes]:
    """A command may run a file that is outside the code directory, or in a language that is not known as source."""
    for word in words:
        path = os.path.join(folder, os.path.expanduser(word))
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= MAX_PROGRAM_BYTES:
                with open(path, "rb") as file:
                    yield file.read()
