"""Finds out about a worker's Python, and makes a virtual environment that inherits its packages."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from trialyard.runner.provision.progress import Failure
from trialyard.runner.secrets import masking

LAST_LINES = 12
_DESCRIBE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "describe_python.py")
# Installers write the second form where the path is too long for a first line, or has a space in it.
_INTERPRETER = re.compile(rb"""#!(?:/bin/sh\n'''exec' )?\s*["']?(/[^\n"']*python[\d.]*)""")
_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?")
_PLACEHOLDER = "trialyard"  # The INSTALLER of a package that only stands for an inherited one.


class Result(NamedTuple):
    code: int
    output: str

    def last_lines(self, env: Mapping[str, str]) -> str:
        """Indented, and with secrets masked."""
        lines = [
            line for line in masking.of_environment(env).quoted(self.output[-50_000:]).splitlines() if line.strip()
        ]
        return "\n".join(f"    {line[:300]}" for line in lines[-LAST_LINES:])


class Python(NamedTuple):
    """As describe_python.py prints it."""

    executable: str
    build: list[str]
    site_folders: list[str]
    packages: list[dict[str, Any]]


def run(argv: Sequence[str], env: Mapping[str, str], cwd: str = "/") -> Result:
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(argv, env=env, cwd=cwd, errors="replace", **streams)
    return Result(done.returncode, done.stdout)


def of_trials(env: Mapping[str, str]) -> Python:
    """The Python that trials would get without `requirements`."""
    path = env.get("PATH")
    return describe(shutil.which("python3", path=path) or shutil.which("python", path=path) or "python3", env)


def describe(executable: str, env: Mapping[str, str]) -> Python:
    result = run([executable, _DESCRIBE], env)
    lines = [line for line in result.output.splitlines() if line.startswith('{"executable"')]
    if result.code or not lines:
        raise Failure(
            f"{executable} cannot list its packages:\n{result.last_lines(env)}\nPut Python 3.8 or later on PATH."
        )
    found = json.loads(lines[-1])
    return Python(found["executable"], found["build"], found["siteFolders"], found["packages"])


def interpreter(folder: str) -> str:
    return os.path.join(folder, "bin", "python")


def installed(folder: str) -> list[str]:
    """The name and version of each package that the environment itself has."""
    records = glob.glob(os.path.join(glob.escape(folder), "lib", "*", "site-packages", "*.dist-info"))
    return sorted(map(os.path.basename, records))


def make_environment(base: Python, folder: str, env: Mapping[str, str]) -> None:
    """`--system-site-packages` would not do, because the base is often a virtual environment itself."""
    result = run([base.executable, "-m", "venv", "--without-pip", folder], env)
    if result.code:
        raise Failure(
            f"{base.executable} cannot make a virtual environment:\n{result.last_lines(env)}\n"
            "Install the rest of Python's standard library there (python3-venv), or remove `requirements`."
        )
    # These files are read in the order of their names, and what is installed here has to come first.
    with open(os.path.join(_site_folder(folder), "zz_inherited.pth"), "w") as file:
        file.writelines(f"import site; site.addsitedir({path!a})\n" for path in base.site_folders)


@contextlib.contextmanager
def showing_inherited(base: Python, folder: str) -> Iterator[None]:
    """uv looks only in the environment's own folder, and would install an image's torch again.

    So while it runs, each inherited package has an empty placeholder there. uv removes those that it replaces.
    """
    placeholders = []
    for package in base.packages:
        if not _VERSION.fullmatch(package["version"]):
            continue
        name = f"{re.sub(r'[-_.]+', '_', package['name'])}-{package['version']}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {package['name']}", f"Version: {package['version']}"]
        fields += [f"Provides-Extra: {extra}" for extra in package["extras"]]
        fields += [f"Requires-Dist: {requirement}" for requirement in package["requires"]]
        record = "".join(f"{name}/{file},,\n" for file in ("METADATA", "INSTALLER", "RECORD"))
        placeholders.append(os.path.join(_site_folder(folder), name))
        os.makedirs(placeholders[-1], exist_ok=True)
        for file_name, text in {"METADATA": "\n".join(fields), "INSTALLER": _PLACEHOLDER, "RECORD": record}.items():
            with open(os.path.join(placeholders[-1], file_name), "w", encoding="utf-8") as file:
                file.write(text)
    yield
    for placeholder in placeholders:
        with contextlib.suppress(FileNotFoundError), open(os.path.join(placeholder, "INSTALLER")) as file:
            if file.read() == _PLACEHOLDER:
                shutil.rmtree(placeholder)


def inherit_scripts(bases: Sequence[Python], folder: str, env: Mapping[str, str]) -> None:
    """A script such as an image's `torchrun` names its Python, and would not see what has been installed here."""
    for base in bases:
        for script in _scripts_of(base, env):
            target = os.path.join(folder, "bin", os.path.basename(script))
            if not os.path.lexists(target):
                with open(target, "w", errors="surrogateescape") as file:
                    file.write(f'#!/bin/sh\nexec {shlex.join([interpreter(folder), script])} "$@"\n')
                os.chmod(target, 0o755)


def _scripts_of(python: Python, env: Mapping[str, str]) -> Iterator[str]:
    home = os.path.dirname(python.executable)
    for folder in dict.fromkeys(map(os.path.realpath, [*env.get("PATH", "").split(os.pathsep), home])):
        for path in glob.glob(os.path.join(glob.escape(folder), "*")):
            if not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):
                continue
            with open(path, "rb", buffering=0) as file:
                match = _INTERPRETER.match(file.read(1024))
            if match and _identity(os.fsdecode(match[1])) == _identity(python.executable):
                yield path


def _identity(executable: str) -> tuple[str, str | None]:
    """The Python of a virtual environment is a link to the same file as its base, but has other packages."""
    settings = os.path.realpath(os.path.join(os.path.dirname(executable), os.pardir, "pyvenv.cfg"))
    return os.path.realpath(executable), settings if os.path.exists(settings) else None


def _site_folder(folder: str) -> str:
    return glob.glob(os.path.join(glob.escape(folder), "lib", "*", "site-packages"))[0]
