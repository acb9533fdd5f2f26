"""Runs uv or pip on an environment, and finds a pip for a Python that has none."""

from __future__ import annotations

import configparser
import contextlib
import os
import shutil
from typing import Callable, Mapping, NamedTuple

from trialyard.runner.provision import pythons
from trialyard.runner.provision.progress import Failure
from trialyard.runner.provision.pythons import Python, Result

REQUIREMENTS, CONSTRAINTS = "requirements.txt", "constraints.txt"
_FILES = ["-r", REQUIREMENTS, "-c", CONSTRAINTS]
_NEVER_ASK = {"GIT_TERMINAL_PROMPT": "0", "PIP_NO_INPUT": "1", "NO_COLOR": "1"}
_FOR_PIP = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_USER": "0", "PIP_PROGRESS_BAR": "off", **_NEVER_ASK}
# uv reads none of pip's settings. Those that decide where packages come from are passed on under these names.
_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "constraint": "UV_CONSTRAINT",
    "trusted-host": "UV_INSECURE_HOST",
}


class Installer(NamedTuple):
    name: str
    command: list[str]  # What comes before `install` or `uninstall`.
    folder: str  # The environment, which holds the two files.
    env: dict[str, str]

    def install(self, base: Python) -> Result:
        shown = pythons.showing_inherited(base, self.folder) if self.name == "uv" else contextlib.nullcontext()
        with shown:
            return pythons.run([*self.command, "install", *_FILES], self.env, self.folder)

    def uninstall(self, names: list[str]) -> Result:
        confirmed = [] if self.name == "uv" else ["--yes"]
        return pythons.run([*self.command, "uninstall", *confirmed, *names], self.env, self.folder)


def find_uv(env: Mapping[str, str]) -> str | None:
    """Its own installer puts it in a folder that is on PATH only in a login shell."""
    folders = [env.get("PATH", ""), os.path.expanduser("~/.local/bin"), os.path.expanduser("~/.cargo/bin")]
    return shutil.which("uv", path=os.pathsep.join(folders))


def uv(program: str, folder: str, env: Mapping[str, str]) -> Installer:
    settings = pip_settings(env)
    passed = {ours: " ".join(settings[name].split()) for name, ours in _UV_NAMES.items() if settings.get(name)}
    if "UV_FIND_LINKS" in passed:
        passed["UV_FIND_LINKS"] = passed["UV_FIND_LINKS"].replace(" ", ",")
    if "UV_DEFAULT_INDEX" in env:
        passed.pop("UV_INDEX_URL", None)
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        with open(os.path.join(folder, REQUIREMENTS), "a") as file:  # uv has no variable for this.
            file.write("\n--no-index\n")
    own = {"VIRTUAL_ENV": folder, "UV_PYTHON": pythons.interpreter(folder), "UV_SYSTEM_PYTHON": "0", **_NEVER_ASK}
    return Installer("uv", [program, "pip"], folder, {**passed, **env, **own})


def pip(folder: str, env: Mapping[str, str], get_managers: Callable[[], list[str]]) -> Installer:
    """The worker's own pip if it has one. Debian's Python has neither pip nor ensurepip, and gets the manager's.

    `get_managers` fetches that, and returns a folder with the package `pip` for each version that the manager has.
    """
    python, env = pythons.interpreter(folder), {**env, **_FOR_PIP}

    def works(*arguments: str) -> bool:
        return pythons.run([python, *arguments], env).code == 0

    if works("-c", "import pip") or works("-m", "ensurepip"):
        return Installer("pip", [python, "-m", "pip"], folder, env)
    for unpacked in get_managers():
        if works(f"{unpacked}/pip", "--version"):
            return Installer("pip", [python, f"{unpacked}/pip"], folder, env)
    raise Failure("its Python has no pip, and the manager has none that runs on it. Install python3-pip or uv there.")


def pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    """What pip's files and variables say of where packages come from, by the names of its options."""
    config = env.get("XDG_CONFIG_HOME") or "~/.config"
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{config}/pip/pip.conf"]
    parser = configparser.RawConfigParser()
    if env.get("PIP_CONFIG_FILE") != os.devnull:
        with contextlib.suppress(configparser.Error, UnicodeError):  # pip will say what is wrong with it.
            parser.read([*map(os.path.expanduser, files), env.get("PIP_CONFIG_FILE", "")])
    given = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    given += [(name[len("PIP_") :].lower(), value) for name, value in env.items() if name.startswith("PIP_")]
    settings = {name.replace("_", "-"): value for name, value in given}
    return {name: settings[name] for name in (*_UV_NAMES, "no-index") if name in settings}
