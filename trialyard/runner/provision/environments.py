"""Builds the virtual environment for `requirements`, unless the cache has it.

An environment cannot be moved. So each build gets a folder of its own, named after what goes into it and a random
suffix, and counts only once it has the file READY. A build that was killed is never used, and never built upon.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from typing import Callable, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from trialyard.runner.protocol import FileSet, Requirements
from trialyard.runner.provision import file_sets, installers, pythons
from trialyard.runner.provision.cache import Cache, is_expired, taking_turns
from trialyard.runner.provision.installers import Installer
from trialyard.runner.provision.progress import Failure, Progress
from trialyard.runner.provision.pythons import Python

READY = "ready"  # It lists the packages, and its time says when the environment was last used.
ABANDONED_S = 86400  # A build that has not ended after this long was killed.
_UV_SOURCES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONSTRAINT")


class Builder:
    """`code` is the folder that trials run in, and `env` their variables."""

    def __init__(
        self, cache: Cache, requirements: Requirements, code: str, env: Mapping[str, str], progress: Progress
    ) -> None:
        self._cache = cache
        self._requirements = requirements
        self._code = code
        self._env = env
        self._progress = progress

    def environments(self, root: str) -> list[str]:
        """The folders whose `bin` goes on PATH, first to last. `root` is the experiment's folder.

        A project such as `-e .` changes with every edit, while its dependencies do not. So they go into the cache,
        and the project goes into a second, small environment, which belongs to this copy of the code.
        """
        base = pythons.of_trials(self._env)
        shared = self._get(self._cache.subfolder("environments"), [base], None)
        if not self._requirements["projects"]:
            return [shared]
        bases = [pythons.describe(pythons.interpreter(shared), self._env), base]
        os.makedirs(parent := os.path.join(root, "environments"), exist_ok=True)
        return [self._get(parent, bases, self._code), shared]

    def _get(self, parent: str, bases: Sequence[Python], code: str | None) -> str:
        """It inherits the packages of the first of `bases`. With `code`, it keeps the projects that are in it."""
        name, key = self._requirements["name"], self._key(bases[0], code)
        waiting = f"waiting for another runner to install {name}"
        with taking_turns(os.path.join(parent, f"{key}.lock"), lambda: self._progress.say(waiting)):
            for ready in sorted(glob.glob(os.path.join(glob.escape(parent), f"{key}-*", READY))):
                if _is_as_built(os.path.dirname(ready)):
                    os.utime(ready)
                    return os.path.dirname(ready)
            if program := installers.find_uv(self._env):
                # uv is stricter than pip, and a file that works with pip has to work here.
                with contextlib.suppress(Failure):
                    return self._build(parent, key, bases, code, lambda at: installers.uv(program, at, self._env))
            return self._build(parent, key, bases, code, self._pip)

    def _key(self, base: Python, code: str | None) -> str:
        """Where the packages come from is part of the content. The logins for those places are not."""
        sources = {**installers.pip_settings(self._env), **{name: self._env.get(name) for name in _UV_SOURCES}}
        parts = [
            [self._requirements[key] for key in ("lines", "constraints", "files", "projects")],
            [base.build, base.site_folders, [(package["name"], package["version"]) for package in base.packages]],
            re.sub(r"://[^/@\s]*@", "://", json.dumps(sources, sort_keys=True)),
            [self._env.get(name) for name in re.findall(r"\$\{(\w+)\}(?![^/\s]*@)", self._requirements["lines"])],
            code,
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def _build(
        self, parent: str, key: str, bases: Sequence[Python], code: str | None, choose: Callable[[str], Installer]
    ) -> str:
        folder = tempfile.mkdtemp(dir=parent, prefix=f"{key}-")
        try:
            pythons.make_environment(bases[0], folder, self._env)
            self._put_inputs(folder)
            installer = choose(folder)
            self._progress.say(f"installing {self._requirements['name']} with {installer.name}")
            self._check(installer, installer.install(bases[0]))
            if code is None and (names := self._installed_projects(folder)):
                self._check(installer, installer.uninstall(names))
            pythons.inherit_scripts(bases, folder, self._env)
            shutil.rmtree(os.path.join(folder, "files"), ignore_errors=True)
            with open(os.path.join(folder, READY), "w") as file:
                json.dump(pythons.installed(folder), file)
            return folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _put_inputs(self, folder: str) -> None:
        """The lines name local files as ./files/..., and the projects as ./projects/NUMBER."""
        requirements = self._requirements
        texts = {installers.REQUIREMENTS: requirements["lines"], installers.CONSTRAINTS: requirements["constraints"]}
        for name, text in texts.items():
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(text)
        self._fetch(requirements["files"], f"the files that {requirements['name']} names", f"{folder}/files")
        for number, (path, _) in enumerate(requirements["projects"]):
            os.makedirs(os.path.join(folder, "projects"), exist_ok=True)
            os.symlink(os.path.join(self._code, path), os.path.join(folder, "projects", str(number)))

    def _pip(self, folder: str) -> Installer:
        return installers.pip(folder, self._env, functools.partial(self._unpack_managers_pip, folder))

    def _unpack_managers_pip(self, folder: str) -> list[str]:
        """Run from its wheel, pip would be compiled anew for each call."""
        self._fetch(self._requirements["pip"], "pip", f"{folder}/files/pip")
        wheels = glob.glob(os.path.join(glob.escape(folder), "files/pip/*.whl"))
        for wheel in wheels:
            shutil.unpack_archive(wheel, f"{wheel}.unpacked", "zip")
        return [f"{wheel}.unpacked" for wheel in wheels]

    def _fetch(self, files: FileSet | None, what: str, folder: str) -> None:
        if files:
            self._cache.note_use(files)
            file_sets.await_files(self._cache, files, what, self._progress)
            file_sets.place(self._cache, files, folder)

    def _installed_projects(self, folder: str) -> list[str]:
        projects = {os.path.realpath(os.path.join(self._code, path)) for path, _ in self._requirements["projects"]}
        packages = pythons.describe(pythons.interpreter(folder), self._env).packages if projects else []
        return [
            package["name"]
            for package in packages
            if os.path.realpath(unquote(urlsplit(package["source"].get("url", "file:///")).path)) in projects
        ]

    def _check(self, installer: Installer, result: pythons.Result) -> None:
        if result.code:
            name = self._requirements["name"]
            raise Failure(
                f"{installer.name} could not install {name} (code {result.code}):\n{result.last_lines(self._env)}\n"
                f"Correct {name}, or give the worker what pip lacks, such as PIP_INDEX_URL in `env`."
            )


def _is_as_built(folder: str) -> bool:
    """A trial may have run `pip install` in it, and other experiments must not get those packages."""
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, READY)) as file:
        return bool(json.load(file) == pythons.installed(folder))
    return False


def prune(cache: Cache) -> None:
    """Removes the environments that have not been used for a long time, and the builds that were killed."""
    for entry in os.scandir(cache.subfolder("environments")):
        ready = os.path.join(entry.path, READY)
        if not entry.is_dir():
            if is_expired(entry.path) and not glob.glob(glob.escape(entry.path[: -len(".lock")]) + "-*"):
                os.unlink(entry.path)
        elif not os.path.exists(ready):
            if entry.stat().st_mtime < time.time() - ABANDONED_S:
                shutil.rmtree(entry.path)
        elif is_expired(ready):
            os.unlink(ready)  # It goes first, so that what is half removed is never used.
            shutil.rmtree(entry.path)


def activated(env: Mapping[str, str], folders: Sequence[str]) -> dict[str, str]:
    """The variables with which `python` and console scripts come from these environments."""
    if not folders:
        return dict(env)
    path = os.pathsep.join([*(os.path.join(folder, "bin") for folder in folders), env["PATH"]])
    return {**env, "PATH": path, "VIRTUAL_ENV": folders[0]}
