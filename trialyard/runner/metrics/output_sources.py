"""The sources that read a trial's output: `regex`, and `jsonl: '-'`."""

from __future__ import annotations

import re
from typing import Any

from trialyard.runner.metrics import regex_numbers, tagged_lines
from trialyard.runner.metrics.json_rows import JsonRows, whole_line
from trialyard.runner.metrics.names import SPLITS
from trialyard.runner.metrics.rows import Row
from trialyard.runner.metrics.source import Judged, Sink, Source
from trialyard.runner.metrics.values import as_step, flat

# The text before a dict, where it says what the dict was measured on: `val: ` or `Test results = `.
_SPLIT = re.compile(rf"\b({'|'.join(SPLITS)})(?:[ _](?:metrics|results|stats|scores))?\W*\Z", re.IGNORECASE)


class RegexSearch:
    """Searches lines in turn. With `after`, only the first line that matches after each such heading counts."""

    def __init__(self, regex: str, after: str | None = None) -> None:
        self._pattern = regex_numbers.compiled(regex)
        self._heading = regex_numbers.compiled(after) if after else None
        self._is_searching = not after

    def matches(self, line: str) -> list[re.Match[str]]:
        if self._heading and self._heading.search(line):
            self._is_searching = True
        found = list(self._pattern.finditer(line)) if self._is_searching else []
        if found and self._heading:
            self._is_searching = False
        return found


class OutputSources:
    """All such sources of one attempt."""

    def __init__(self, sources: list[dict[str, Any]], judged: Judged, sink: Sink) -> None:
        self._sink = sink
        self._counts: dict[str, int] = {}
        self._patterns = [
            (RegexSearch(one["regex"], one.get("after")), Source(one, judged, sink))
            for one in sources
            if "regex" in one
        ]
        # Scripts print dicts for many reasons, so those give way to JSON lines, and to any other report of a metric.
        self._objects = [
            (JsonRows("", one["step"], sink, sink.note), Source(one, judged, sink), Source(one, judged, sink, True))
            for one in sources
            if "jsonl" in one
        ]

    def read(self, line: str) -> None:
        for search, source in self._patterns:
            for match in search.matches(line):
                self._read_match(match, source)
        for parser, of_json, of_dicts in self._objects if "{" in line else ():
            if record := whole_line(line):
                self._add(of_json, parser.row_of(record))
            elif tagged_lines.TAG not in line and "NNISDK_ME" not in line:
                self._read_dicts(line, of_dicts)

    def finish(self) -> None:
        for _, source in self._patterns:
            source.finish()
        for _, of_json, of_dicts in self._objects:
            of_json.finish()
            of_dicts.finish()

    def _read_match(self, match: re.Match[str], source: Source) -> None:
        pattern, name, step_key = match.re, source.settings.get("name"), source.settings["step"]
        found = {key: text for key, text in match.groupdict().items() if text is not None}
        given = found.pop(step_key, None)
        if name or not pattern.groupindex.keys() - {step_key}:
            group = min(set(range(1, pattern.groups + 1)) - set(pattern.groupindex.values()))
            found[name or "default"] = match[group]
        found = {key: text and regex_numbers.without_commas(text) for key, text in found.items()}
        step = None if given is None else as_step(given)
        if step is None and given is not None:
            shown = self._sink.quoted(repr(given))[:40]
            self._sink.note("step", f"ignored a report whose step is not a number: {shown}")
        else:
            self._add(source, Row(step, flat(found)))

    def _add(self, source: Source, row: Row | None) -> None:
        if row and row.step is not None:
            source.add("", *row)
        elif row:
            # Each name is counted by itself, as loss and accuracy are often on lines of their own.
            for name, value in row.values.items():
                self._counts[name] = self._counts.get(name, -1) + 1
                source.add("", self._counts[name], {name: value})

    def _read_dicts(self, line: str, source: Source) -> None:
        """Only their numbers count, as a printed configuration may well say `'loss': 'mse'`."""
        for before, record in tagged_lines.untagged(line):
            numbers = {name: value for name, value in flat(record).items() if isinstance(value, float)}
            step = as_step(numbers.pop(source.settings["step"], None))
            batch = as_step(numbers.pop("step", 0)) or 0
            prefix = f"{split[1].lower()}/" if (split := _SPLIT.search(before[-40:])) else ""
            source.add("", step, {prefix + name: value for name, value in numbers.items()}, batch)
