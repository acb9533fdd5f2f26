"""One report in each of the formats, to stdout or to a file."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trialyard.analysis import reports
from trialyard.analysis.csv_export import to_csv
from trialyard.cli import text
from trialyard.cli.options.results import FORMATS, Formatted
from trialyard.errors import InputError

_ALIASES = {"md": "markdown", "xml": "junit"}
_SUFFIXES = {"markdown": "md", "junit": "xml", "table": "txt"}


class Table(NamedTuple):
    title: str | None
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass
class Report:
    name: str
    data: Any  # as JSON
    rows: Sequence[Mapping[str, Any]]  # as CSV or JSON lines
    parts: Sequence[Table | str]  # for people
    checks: Callable[[], Sequence[reports.Check]]
    columns: Sequence[str] = ()  # that a CSV has even with no rows
    conclusion: str | None = None
    json_lines: Sequence[Mapping[str, Any]] | None = None  # where they differ from `rows`
    markdown: Sequence[Table] | None = None  # where it differs from `parts`

    def render(self, form: str) -> str:
        match form:
            case "json":
                return json.dumps(self.data, indent=2, allow_nan=False) + "\n"
            case "jsonl":
                return "".join(json.dumps(row, allow_nan=False) + "\n" for row in self.json_lines or self.rows)
            case "csv":
                names = [*self.columns, *(name for row in self.rows for name in row)]
                return to_csv(list(dict.fromkeys(names)), self.rows)
            case "junit":
                return reports.junit(self.name, self.checks())
        own = self.markdown if form == "markdown" else None
        parts = [*(own or self.parts), *filter(None, [self.conclusion])]
        return "\n".join(f"{(_markdown if form == 'markdown' else plain)(part)}\n" for part in parts)


def show(report: Report, given: Formatted, folder: str | None = None, stem: str = "") -> None:
    suffix = Path(given.output or "").suffix.lower()[1:]
    if suffix in ("xlsx", "xls", "html") and not (given.format or given.json):
        raise InputError(f"Cannot write {given.output}: there is no Excel or HTML format. End the name in .csv or .md.")
    form = "json" if given.json else given.format or (suffix if suffix in FORMATS else "md" if folder else "table")
    form = _ALIASES.get(form, form)
    write(report.render(form), given.output, folder, f"{stem}.{_SUFFIXES.get(form, form)}")
    if report.conclusion and (given.output or folder or form not in ("table", "markdown")):
        text.say(report.conclusion)  # the log of a CI job should say why it failed


def write(content: str, output: str | None, folder: str | None, name: str) -> None:
    if not output and not folder:
        sys.stdout.write(content)
        return
    path = Path(folder or "").expanduser() / Path(output or name).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    text.say(f"Wrote {path}")


def plain(part: Table | str) -> str:
    if isinstance(part, str):
        return text.inert(part)
    return (f"{text.inert(part.title)}:\n" if part.title else "") + text.table(part.header, part.rows)


def _markdown(part: Table | str) -> str:
    if isinstance(part, str):
        return reports.markdown_text(text.inert(part))
    title = f"## {reports.markdown_text(text.inert(part.title))}\n\n" if part.title else ""
    cells = [[text.short(cell) for cell in row] for row in (part.header, *part.rows)]
    return title + reports.markdown_table(cells[0], cells[1:])
