"""The patterns in a code directory's .gitignore, .trialyardignore and .nniignore files."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec, RegexPattern

# The later one wins, so `!configs/` in one of our own files brings back a folder that git ignores.
OWN_FILES = (".nniignore", ".trialyardignore")
FILES = (".gitignore", *OWN_FILES)


@dataclass(frozen=True)
class IgnoreRules:
    """Names are relative to the code directory, and those of folders end with a slash."""

    files: tuple[str, ...] = FILES
    _rules: tuple[tuple[str, "GitIgnoreSpec"], ...] = ()  # Each with the name of the folder that it is in.

    def entering(self, folder: Path, name: str) -> "IgnoreRules":
        """With the rules of one more folder."""
        rules = self._rules
        for file in (folder / file_name for file_name in self.files):
            if file.is_file():
                rules = (*rules, (name, _read(file)))
        return IgnoreRules(self.files, rules)

    def ignores(self, name: str) -> bool | None:
        """False if a rule asks for it, and None if no rule matches."""
        rule = self._deciding(name)
        return rule.include if rule else None

    def asks_for(self, name: str, folders: Collection[str] = ()) -> bool:
        """True if a rule names the file itself, or one of these `folders`. `!src/` or `!*` does not."""
        rule = self._deciding(name)
        if rule is None or rule.include:
            return False
        last = str(rule.pattern).strip().removeprefix("!").rstrip("/").rpartition("/")[2]
        return last in folders or (bool(last.strip("*.")) and fnmatchcase(name.rpartition("/")[2], last))

    def _deciding(self, name: str) -> "RegexPattern | None":
        for prefix, patterns in reversed(self._rules):
            if (index := patterns.check_file(name[len(prefix) :]).index) is not None:
                return cast("RegexPattern", patterns.patterns[index])
        return None


def _read(file: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # It is slow to import, and many folders have no such file.

    lines = []
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        with contextlib.suppress(ValueError):  # git passes over a malformed line, too.
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)
