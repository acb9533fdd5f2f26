"""Reads the file that `requirements` names, with those that it includes, into lines that mean the same on a worker."""

import codecs
import hashlib
import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from trialyard import wording
from trialyard.errors import InputError
from trialyard.runner.protocol import INDEX_LOGIN
from trialyard.services.provision import pyproject

_KEY = ("requirements",)
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(?:--(requirement|constraint|editable|find-links)[\s=]|-([rcef]))\s*(.+)")
_LOGIN = re.compile(r"(https?://)([^/\s]+)@")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# As `pip freeze` lists it on the manager's machine. The runner brings the part of it that trials use.
_OURSELVES = re.compile(r"trialyard\s*(==\s*\S+|@\s*file:\S+)?", re.IGNORECASE)
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz")
# `name[extras] @ file:...`, or a path with extras. A marker or options such as --hash may follow.
_LOCAL = re.compile(
    r"(?:[\w.-]+\s*(?P<early>\[.*?\])?\s*@\s*(?=file:))?(?P<path>[^\[;#]+?)(?:#\S*)?(?P<late>\[.*?\])?"
    r"(?P<rest>\s*;.*|\s+--.*)?"
)
_OF_OTHER_TOOLS = ("Pipfile", "Pipfile.lock", "poetry.lock", "uv.lock", "pylock.toml")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class RequirementsFile:
    """`code` is the code directory, and `given` the names of the variables that trials get through `env`."""

    def __init__(self, path: Path, code: Path, given: Collection[str]) -> None:
        self.name = path.name
        self.lines: list[str] = []
        self.constraints: list[str] = []
        self.files: dict[str, str] = {}  # For each wheel or archive, by its path on the worker, its path here.
        self.projects: list[tuple[str, str]] = []  # As in `protocol.Requirements`.
        self.logins: dict[str, str] = {}  # Variables that stand in the lines for the logins of package indexes.
        self.secret_files: list[Path] = []  # The files in which such a login is written.
        self._folder = path.parent
        self._code = Path(os.path.realpath(code))
        self._given = given
        self._read(path, self.lines, ())

    def _read(self, path: Path, into: list[str], including: tuple[Path, ...]) -> None:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself. Remove that line.", _KEY)
        for line in _lines_of(path):
            if _OURSELVES.fullmatch(line):
                continue
            line = _LOGIN.sub(lambda found: f"{found[1]}{self._hidden(found[2], path)}@", line)
            option = _OPTION.fullmatch(line)
            kind, value = ((option[1] or option[2])[0], _unquoted(option[3])) if option else (None, line)
            if not _is_local(value, is_path=kind is not None):
                into.append(line)
            elif kind in ("r", "c"):
                target = self.constraints if kind == "c" else into
                self._read(path.parent / _path_in(value), target, (*including, path.resolve()))
            elif kind == "f":
                into.append(self._wheel_folder(value, path) or line)
            else:
                into.append(self._local_package(value, path, is_editable=kind == "e") or line)

    def _hidden(self, login: str, file: Path) -> str:
        """A user's name and password. They reach a worker as secrets do, and are never on its disk."""
        parts = []
        for part in login.split(":", 1):
            names = _VARIABLE.findall(part)
            if not part or any(name in self._given or name not in os.environ for name in names):
                parts.append(part)  # The worker's own variables fill it in.
                continue
            variable = f"{INDEX_LOGIN}{len(self.logins)}"
            self.logins[variable] = _VARIABLE.sub(lambda found: os.environ[found[1]], part)
            parts.append(f"${{{variable}}}")
        if not _VARIABLE.search(login.split(":", 1)[-1]):
            self.secret_files.append(file)
        return ":".join(parts)

    def _wheel_folder(self, value: str, file: Path) -> str | None:
        """None for an absolute path outside the code, which is taken to be the worker's own."""
        written = _path_in(value)
        if written.is_absolute() and not written.resolve().is_relative_to(self._code):
            return None
        folder = self._find(written, file, (file.parent, self._folder, self._code))
        if not folder.is_dir():
            raise InputError(f"{file} has --find-links {value}, which is no folder. Name the folder of wheels.", _KEY)
        place = f"folder-{len(self.files)}"
        self.files[place] = str(folder)
        self.files |= {f"{place}/{one.name}": str(one) for one in sorted(folder.iterdir()) if _is_archive(one)}
        return f"--find-links ./files/{place}"

    def _local_package(self, value: str, file: Path, is_editable: bool) -> str | None:
        """None for an absolute path that this machine lacks, which is taken to be the worker's own."""
        parts = _LOCAL.fullmatch(value)
        if parts is None:
            return None
        written = _path_in(parts["path"])
        if written.is_absolute() and not written.exists():
            return None
        path = self._find(written, file, (self._folder, self._code, file.parent))
        after = (parts["early"] or parts["late"] or "") + re.sub(r"^\s*;", " ;", parts["rest"] or "")
        if path.is_file():
            place = f"file-{len(self.files)}/{path.name}"
            self.files[place] = str(path)
            return f"./files/{place}{after}"
        if not path.is_relative_to(self._code):
            key = wording.current().key("trialCodeDirectory")
            raise InputError(
                f"{file} installs {path}, which is outside the code directory {self._code} and so is not sent. Set "
                f"{key} to a folder that holds it, or build a wheel of it and name that.",
                _KEY,
            )
        build = [(path / name).read_bytes() for name in _BUILD_FILES if (path / name).is_file()]
        self.projects.append((str(path.relative_to(self._code)), hashlib.sha256(repr(build).encode()).hexdigest()))
        return f"{'-e ' * is_editable}./projects/{len(self.projects) - 1}{after}"

    def _find(self, written: Path, file: Path, folders: tuple[Path, ...]) -> Path:
        for folder in folders:
            if (folder / written).exists():
                found = folder / written
                return found.resolve() if found.is_dir() else found  # A wheel's name says what it is, also a link's.
        raise InputError(f"{file} names {written}, which is not in {folders[0]}. Correct that line.", _KEY)


def _lines_of(path: Path) -> list[str]:
    """Without comments, and with continued lines joined. PowerShell's `pip freeze >` writes UTF-16."""
    try:
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Correct the path.", _KEY) from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.", _KEY) from None
    if path.suffix == ".toml":
        return pyproject.requirement_lines(path, text)
    if path.suffix in (".yml", ".yaml", ".py", ".cfg") or path.name in _OF_OTHER_TOOLS:
        fix = "Name a requirements.txt or a pyproject.toml. For a conda environment, use setupCommand."
        raise InputError(f"{path.name} is not a file that pip reads. {fix}", _KEY)
    joined = "\n".join(_COMMENT.sub("", line) for line in text.splitlines()).replace("\\\n", "")
    return [line.strip() for line in joined.splitlines() if line.strip()]


def _is_local(value: str, is_path: bool) -> bool:
    """`is_path`: it follows an option that takes a path or a URL."""
    if _VARIABLE.search(value) or value.startswith("-"):
        return False
    if re.match(r"([\w.-]+\s*(\[.*?\])?\s*@\s*)?file:", value):
        return True
    first = re.split(r"[\[;\s]", value)[0]
    return "://" not in value and (is_path or first.startswith(".") or "/" in first or first.endswith(_ARCHIVES))


def _path_in(value: str) -> Path:
    return Path(unquote(re.sub(r"^file:(//(localhost)?)?", "", value)) if value.startswith("file:") else value)


def _unquoted(value: str) -> str:
    return shlex.split(value)[0] if re.fullmatch(r"""(["'])[^"']*\1""", value) else value


def _is_archive(path: Path) -> bool:
    return path.name.endswith(_ARCHIVES) and path.is_file()
