"""Finds the metrics in a table that a script prints, with a row for each epoch, as fastai does."""

import re
from collections.abc import Iterator, Sequence

from trialyard.init.metric import OUTPUT, Metric
from trialyard.runner.metrics import regex_numbers

_GAP = r"[\s|]+"
_CELL = r"[^\s|]+"
_HEADER = re.compile(r"(?i)[\s|]*(?P<unit>epoch|step|iter(ation)?)[\s|]+[a-z]")


def metrics_in(lines: Sequence[str]) -> Iterator[Metric]:
    headers = {line: (at, match) for at, line in reversed(list(enumerate(lines))) if (match := _HEADER.match(line))}
    for header, (at, match) in headers.items():
        unit = "epoch" if match["unit"].lower() == "epoch" else "step"
        # Where a name has a space in it, the columns are set apart by more than one.
        for gap in (r"\s*[|\t]\s*|\s{2,}", _GAP):
            _, *names = re.split(gap, header.strip("| \t"))
            if found := list(_columns(names, lines[:at], lines[at:], unit)):
                yield from found
                break


def _columns(names: list[str], before: Sequence[str], after: Sequence[str], unit: str) -> Iterator[Metric]:
    """A regex cannot tell where the table begins, so nothing before its header may look like a row."""
    for column, name in enumerate(names):
        regex = rf"^[\s|]*(?P<step>\d+){_cells(column)}{_GAP}({{number}}){_cells(len(names) - column - 1)}[\s|]*$"
        pattern = regex_numbers.compiled(regex)
        values = [float(regex_numbers.without_commas(row[2])) for row in map(pattern.match, after) if row]
        if values and not any(map(pattern.match, before)):
            name = name.replace(" ", "_")
            yield Metric(name, values, {"name": name, "regex": regex}, OUTPUT, unit)


def _cells(count: int) -> str:
    return f"(?:{_GAP}{_CELL}){{{count}}}" if count else ""
