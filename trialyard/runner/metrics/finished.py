"""Reads what a program that has ended left behind, with the readers that follow a running trial."""

from __future__ import annotations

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
    return events
