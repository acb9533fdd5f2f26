"""Drives the readers as a runner does, and keeps what they send as the manager does."""

import itertools
import os

from trialyard.analysis.readings import Readings
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.metrics.source import Judged
from trialyard.runner.metrics.workplace import Workplace
from trialyard.spec.metrics import MetricSource


class Following:
    """An attempt that begins now in `folder`, which is its own unless it is `shared`."""

    def __init__(self, folder, *sources, judged=("loss",), best=None, shared=False, output=os.devnull):
        self.folder, self.notes, self.sent, self._stored = folder, [], 0, []
        self._times = itertools.count(2 * 10**18)
        self.reports = Reports(
            "a.1",
            os.devnull,
            str(output),
            [MetricSource(**source).to_json() for source in sources],
            self._emit,
            judged=Judged(judged, best or {}),
            workplace=Workplace(str(folder), str(folder) if shared else None),
        )

    def _emit(self, event):
        if "text" in event:
            self.notes.append(event["text"])
        elif name := event.get("withdraws"):
            self._stored = [row for row in self._stored if row[3] != name or row[2] < event["step"]]
        else:
            self.sent += len(event["values"])
            self._stored += [(0, 0, event["step"], name, value) for name, value in event["values"].items()]

    def write(self, content, name="log.csv", mode="w"):
        """The trial writes a file, and the runner has a tick."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        os.utime(path, ns=(0, next(self._times)))  # The file system's own clock may not have moved on.
        self.reports.read_files()
        return self

    def print(self, *lines):
        self.reports.read_output("\n".join(lines).encode() + b"\n")
        return self

    def end(self, whole=True):
        self.reports.read_files(to_end=True, ends_whole=whole)
        self.reports.end_output()
        return self

    @property
    def metrics(self):
        return Readings(self._stored).metrics()

    def curve(self, name="loss"):
        return {row["step"]: row[name] for row in Readings(self._stored).intermediate() if name in row}
