"""The rows of `doctor` about a script's imports. runner/provision/trial_imports.py tries them on the worker."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from trialyard.runner.provision import import_probe, trial_imports
from trialyard.spec.sections import Section

Row = tuple[str, str, str]

_SHIPPED = ("trialyard", "nni")  # The runner brings these.
# For libraries that are not installed here either. Most others have the name of their module.
_PACKAGES = {
    "absl": "absl-py",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "hydra": "hydra-core",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}


class ImportCheck:
    def __init__(self, section: Section) -> None:
        self.command = str(section.trial_command or "")
        self._code = Path(section.trial_code_directory or ".")
        self._requirements = section.requirements and os.path.basename(section.requirements)
        self._is_local = section.platform == "local"

    @cached_property
    def libraries(self) -> list[str]:
        """Those that the command's scripts always import, beyond the standard library, as far as is seen here."""
        modules = []
        for call in trial_imports.calls_in(self.command):
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                program = import_probe.Program(call.kind, call.target, str(self._code / call.cwd))
                modules += [_top(one.module) for one in program.libraries]
        return [name for name in dict.fromkeys(modules) if name not in (*sys.stdlib_module_names, *_SHIPPED)]

    @property
    def is_needed(self) -> bool:
        return bool(self.libraries or self._requirements)

    def added_to(
        self, rows: Sequence[Sequence[str]], ask: Callable[[], dict[str, Any]], send: Callable[[Sequence[str]], None]
    ) -> list[Sequence[str]]:
        """`ask` calls `try_imports` on the worker, and `send` gives that the file sets with these digests."""
        sent: list[list[str]] = []
        while (answer := ask()).get("awaits") not in (None, *sent):
            sent.append(answer["awaits"])
            send(answer["awaits"])
        if "messages" not in answer:
            return [*rows, ("packages", "problem", answer.get("failure", "files that were sent are not in its cache."))]
        if self._requirements:  # The trial's program may be one that has just been installed.
            rows = [answer["command"] if row[0] == "command" else row for row in rows]
            rows.append(("packages", "ok", f"{self._requirements} is installed"))
        return [*rows, *self._judged(answer["messages"])]

    def untried(self, why: str) -> list[Row]:
        """For a service on which `doctor` has no worker."""
        if not self.libraries:
            return []
        text = f"not tried, as {why}. Trials need {', '.join(self.libraries)}."
        if not self._requirements:
            text += f" If workers lack them: {self._fix(self.libraries)}"
        return [("imports", "warning", text)]

    def _judged(self, messages: list[dict[str, Any]]) -> list[Row]:
        rows: list[Row] = []
        missing: dict[str, str] = {}  # For each library, where it is first imported.
        broken: dict[str, str] = {}
        for message in messages:
            if "unreadable" in message:
                rows.append(("imports", "problem", f"trials could not run the script: {message['unreadable']}"))
            elif (name := message.get("missing")) and "." not in name and name not in sys.stdlib_module_names:
                missing.setdefault(name, message["where"])
            elif "error" in message:
                broken.setdefault(_top(message["module"]), f"{message['where']}: {message['error']}")
        rows += [("imports", "problem", f"{name} cannot be imported at {error}") for name, error in broken.items()]
        rows += self._about_missing(missing, changes_path=any(message.get("changesPath") for message in messages))
        return rows or [("imports", "ok", ", ".join(self.libraries))] * bool(self.libraries)

    def _about_missing(self, missing: dict[str, str], changes_path: bool) -> list[Row]:
        """A script that changes `sys.path` may find a module where we do not, unless it is a known library."""
        rows: list[Row] = []
        libraries = {}
        for name, where in missing.items():
            if (self._code / f"{name}.py").exists() or (self._code / name / "__init__.py").exists():
                fix = "Take it out of .gitignore, or name it after a ! in .trialyardignore."
                rows.append(("imports", "problem", f"{name} ({where}) is not sent with the code. {fix}"))
            elif changes_path and name not in (*_installed(), *_PACKAGES):
                rows.append(
                    ("imports", "warning", f"{name} ({where}) is not found, unless the script's sys.path has it")
                )
            else:
                libraries[name] = where
        if libraries:
            listed = ", ".join(f"{name} ({where})" for name, where in libraries.items())
            rows.append(("imports", "problem", f"missing: {listed}. {self._fix(list(libraries))}"))
        return rows

    def _fix(self, modules: Sequence[str]) -> str:
        packages = " ".join(dict.fromkeys(map(_package_of, modules)))
        if self._requirements:
            return f"Add a line for each of these to {self._requirements}: {packages}"
        if self._is_local:
            return f"Install them here: pip install {packages}"
        return f"Add `requirements: requirements.txt` to the experiment file, with a line there for each of: {packages}"


def _top(module: str) -> str:
    return module.partition(".")[0]


@cache
def _installed() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _package_of(module: str) -> str:
    """Several packages may provide one module, and then it is not known which is meant."""
    providers = set(_installed().get(module, ()))
    return providers.pop() if len(providers) == 1 else _PACKAGES.get(module, module)
