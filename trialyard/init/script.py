"""The script that is to be tuned, and how it is started."""

import ast
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from trialyard.errors import InputError
from trialyard.runner.observer.option import Option


class Replacement(NamedTuple):
    """Another value for an option that says where the script's output goes."""

    option: Option
    word: str  # It is quoted for bash.

    @classmethod
    def into_own_folder(cls, option: Option) -> "Replacement":
        """A script may count on a folder to exist if it does, so then it gets one that exists too."""
        if option.spellings and os.path.isdir(os.path.expanduser(option.value)):
            return cls(option, '"$TRIALYARD_OUTPUT_DIR"')
        return cls(option, shlex.quote(Path(option.value).name.lstrip(".") or "output"))

    @classmethod
    def with_new_name(cls, option: Option) -> "Replacement":
        return cls(option, shlex.quote(f"{option.value.rstrip('/')}-tuned"))


@dataclass(frozen=True)
class Script:
    path: Path  # Absolute.
    shown: str  # As the user named it.
    folder: Path  # The one that it runs in.
    arguments: tuple[str, ...]  # As the user gave them.
    is_module: bool = False  # It is part of a package, and works only as `python -m`.
    replacements: tuple[Replacement, ...] = ()

    @classmethod
    def find(cls, name: str, arguments: Sequence[str]) -> "Script":
        path = Path(os.path.abspath(os.path.expanduser(name)))
        if root := _package_root(path, _parsed(path, name)):
            script = cls(path, name, root, tuple(arguments), is_module=True)
        else:
            script = cls(path, name, path.parent, tuple(arguments))
        if not any(script._is_only_here(argument.rpartition("=")[2]) for argument in arguments):
            return script
        return script.run_from_here() or replace(script, arguments=tuple(map(script._absolute, arguments)))

    @property
    def target(self) -> list[str]:
        """What follows `python` in its command."""
        relative = self.path.relative_to(self.folder)
        if self.is_module:
            return ["-m", ".".join(relative.with_suffix("").parts)]
        return [f"./{relative}" if str(relative).startswith("-") else str(relative)]

    def run_from_here(self) -> "Script | None":
        """The same, run in the user's working directory, if that can be the folder of its project."""
        here = Path.cwd()
        if self.is_module or here not in self.folder.parents or here in (Path.home(), *Path.home().parents):
            return None
        return replace(self, folder=here)

    def words(self, without: Sequence[Option] = ()) -> list[str]:
        """Its arguments, quoted for bash, with the replacements made and with those options left out."""
        kept = list(self.arguments)
        for option in [*without, *(one.option for one in self.replacements)]:
            while span := place_of(option, kept):
                del kept[span]
        first = [assignment(option, word) for option, word in self.replacements if option.comes_first]
        last = [assignment(option, word) for option, word in self.replacements if not option.comes_first]
        return [*first, *map(shlex.quote, kept), *last]

    def _is_only_here(self, path: str) -> bool:
        """Whether a path leads somewhere from the user's working directory, and nowhere from the script's folder."""
        return bool(path) and os.path.exists(path) and not os.path.exists(self.folder / path)

    def _absolute(self, argument: str) -> str:
        name, sign, value = argument.rpartition("=")
        return name + sign + os.path.abspath(value) if self._is_only_here(value) else argument


def place_of(option: Option, arguments: Sequence[str]) -> slice | None:
    """Where the arguments set that option, if they do."""
    for at, argument in enumerate(arguments):
        name, sign, _ = argument.partition("=")
        if not option.spellings:  # It is a key of Hydra's.
            if sign and name == option.name:
                return slice(at, at + 1)
        elif name in option.spellings:
            count = 0 if sign or option.is_flag else len(option.value) if isinstance(option.value, list) else 1
            values = [one for one in arguments[at + 1 : at + 1 + count] if not one.startswith("--")]
            return slice(at, at + 1 + len(values))
    return None


def assignment(option: Option, word: str) -> str:
    """How the command line gives the option a value. `word` is quoted for bash already."""
    if not option.spellings:
        return f"{shlex.quote(option.name)}={word}"
    return f"{shlex.quote(option.name if option.name.startswith('-') else f'--{option.name}')} {word}"


def _parsed(path: Path, name: str) -> ast.Module:
    if not path.is_file():
        raise InputError(f"There is no script {name}.")
    if path.suffix == ".ipynb":
        raise InputError(
            f"{name} is a notebook. Tune a function from inside it, with trialyard.tune: see docs/tune.md."
        )
    source = path.read_bytes()
    if path.suffix != ".py" and b"python" not in source.partition(b"\n")[0]:
        raise InputError(
            f"{name} is no Python script. Name the one that it starts. For any other program, write its command "
            "with placeholders: `trialyard init starter` gives a file to begin with."
        )
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # The user's Python may be newer than ours, so the run is left to judge.
        return ast.Module([], [])


def _package_root(path: Path, source: ast.Module) -> Path | None:
    """The folder above the script's package, if it imports from that package in a way that needs `python -m`."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists() or folder == folder.parent)
    if root == path.parent:
        return None
    package = path.relative_to(root).parts[0]
    for node in ast.walk(source):
        if isinstance(node, ast.ImportFrom) and (node.level or str(node.module).split(".")[0] == package):
            return root
        if isinstance(node, ast.Import) and any(alias.name.split(".")[0] == package for alias in node.names):
            return root
    return None
