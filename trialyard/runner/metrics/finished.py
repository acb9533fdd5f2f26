"""Reads what a program that has ended left behind, with the readers that follow a running trial."""

from __future__ import annotations

import math
import os
from typing import Any

from trialyard.runner.metrics.file_sources import FileSource
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.metrics.source import Judged, reads_output
from trialyard.runner.metrics.workplace import Workplace
from trialyard.runner.protocol import Event


def read_finished(source: dict[str, Any], folder: str, output: bytes = b"") -> list[Event]:
    """The reports and notes that one entry of `metrics:` gives, for a program's working folder and its output.

    Every matching file counts, however old it is.
    """
    events: list[Event] = []
    reports = Reports("", os.devnull, os.devnull, [source] if reads_output(source) else [], events.append)
    if reads_output(source):
        reports.read_output(output)
        reports.end_output()
    else:
        FileSource(source, Judged(), reports, os.devnull, Workplace(folder, None)).read(to_end=True, ends_whole=True)
    return _without_withdrawn(events)


def _without_withdrawn(events: list[Event]) -> list[Event]:
    """A metric that proved to be in a second file has been taken back, and sent again under a longer name."""
    kept: list[Event] = []
    void_from: dict[str, float] = {}
    for event in reversed(events):
        if event["type"] == "report" and (step := event["step"]) is not None:
            if "withdraws" in event:
                void_from[event["withdraws"]] = min(step, void_from.get(event["withdraws"], step))
            event["values"] = {name: x for name, x in event["values"].items() if step < void_from.get(name, math.inf)}
        if event["type"] != "report" or event["values"]:
            kept.append(event)
    return kept[::-1]
