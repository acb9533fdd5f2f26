"""What a pyproject.toml asks to have installed, as the lines of a requirements file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from trialyard.errors import InputError

_KEY = ("requirements",)


def requirement_lines(path: Path, text: str) -> list[str]:
    """The project itself is installed only where its scripts need that, or its dependencies are not written down."""
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", _KEY) from None
    project, tools = _table(content, "project"), _table(content, "tool")
    dependencies = project.get("dependencies", [])
    if not isinstance(dependencies, list) or not all(isinstance(one, str) for one in dependencies):
        raise InputError(f"in {path}, project.dependencies has to be a list of strings.", _KEY)
    if sourced := {_name(one) for one in dependencies} & set(map(_name, _table(_table(tools, "uv"), "sources"))):
        raise InputError(
            f"{path} takes {', '.join(sorted(sourced))} from tool.uv.sources, which pip does not read. Run "
            "`uv export --no-hashes > requirements.txt`, and name that file here.",
            _KEY,
        )
    is_package = "build-system" in content or path.with_name("setup.py").exists()
    if "dependencies" in project.get("dynamic", []) or (is_package and not project):
        return ["-e ."]
    if not project:
        raise InputError(f"{path} has no [project] table with dependencies. Name a requirements.txt here.", _KEY)
    needs_installing = is_package and (path.with_name("src").is_dir() or "scripts" in project)
    return ["-e ."] if needs_installing else dependencies


def _table(content: dict[str, Any], name: str) -> dict[str, Any]:
    table = content.get(name)
    return table if isinstance(table, dict) else {}


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()
