"""The patterns in a code directory's .gitignore and .nniignore files."""

from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

FILES = (".gitignore", ".nniignore")  # the later one wins, so `!data/` there brings a folder back


@dataclass(frozen=True)
class IgnoreRules:
    """Names are relative to the code directory, and those of folders end with a slash."""

    _rules: tuple[tuple[str, GitIgnoreSpec], ...] = ()  # each with the name of the folder that it is in

    def entering(self, folder: Path, name: str) -> "IgnoreRules":
        """With the rules of one more folder."""
        rules = self._rules
        for file in (folder / file_name for file_name in FILES):
            if file.is_file():
                lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
                rules = (*rules, (name, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))))
        return IgnoreRules(rules)

    def ignores(self, name: str) -> bool | None:
        """False if a rule asks for it, and None if no rule matches."""
        for prefix, patterns in reversed(self._rules):
            if (ignored := patterns.check_file(name[len(prefix) :]).include) is not None:
                return ignored
        return None


def _is_pattern(line: str) -> bool:
    """git passes over a malformed line, too."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
