"""The `tensorboard` metrics source: follows event files while the trial runs, and reduces each tag at its end."""

from __future__ import annotations

import contextlib
import glob
import itertools
import math
import os
import re
import statistics
import time
from array import array
from collections import Counter
from typing import Any, Callable

from trialyard.runner.metrics import tfevents

SEARCH_S = 2.0  # The pause between two searches for new files.
AT_ONCE = 500  # The most records read from a file in one tick, so that the runner stays responsive.


class TensorBoardSource:
    """Unless it is `expected`, finding nothing is no cause for a note."""

    def __init__(
        self,
        settings: dict[str, Any],
        output: str,
        final: Callable[[dict[str, Any]], None],
        note: Callable[[str, str], None],
        expected: bool,
    ) -> None:
        self._expected = expected
        self._settings = settings
        self._output = output
        self._final = final
        self._note = note
        self._include = [re.compile(text) for text in settings.get("include") or [""]]
        self._exclude = [re.compile(text) for text in settings.get("exclude") or []]
        self._plugins: dict[tuple[str, str], str] = {}
        # The steps and the values for each folder and tag.
        self._curves: dict[tuple[str, str], tuple[array[int], array[float]]] = {}
        self._texts: dict[tuple[str, str], str] = {}
        self._searched = time.monotonic()
        self._offsets: dict[str, float] = {}
        for path in self._search():
            with contextlib.suppress(OSError):  # An earlier attempt's points are not this one's.
                self._offsets[path] = os.path.getsize(path)

    def read(self, to_end: bool) -> None:
        if to_end or time.monotonic() - self._searched > SEARCH_S:
            self._searched = time.monotonic()
            self._offsets = {**dict.fromkeys(self._search(), 0), **self._offsets}
        for path in sorted(self._offsets):
            with contextlib.suppress(OSError):
                size = os.path.getsize(path)
                if size > self._offsets[path]:
                    self._read_file(path, size, None if to_end else AT_ONCE)
        if to_end:
            self._conclude()

    def _search(self) -> list[str]:
        found = []
        for match in glob.glob(os.path.join(glob.escape(self._output), self._settings["tensorboard"]), recursive=True):
            below = [os.path.join(folder, name) for folder, _, names in os.walk(match) for name in names]
            found += [os.path.normpath(path) for path in [match, *below] if "tfevents" in os.path.basename(path)]
        return [path for path in found if os.path.isfile(path)]

    def _read_file(self, path: str, size: int, count: int | None) -> None:
        name = os.path.relpath(path, self._output)
        with open(path, "rb") as file:
            file.seek(int(self._offsets[path]))
            try:
                for record in itertools.islice(tfevents.records(file, size), count):
                    try:
                        for point in tfevents.points(record or b"\xff"):
                            self._take(os.path.dirname(name), point)
                    except ValueError:
                        self._note("tfevents", f"left out a damaged record of {name}")
                self._offsets[path] = file.tell()
            except tfevents.Damaged:
                self._offsets[path] = math.inf
                self._note("tfevents", f"{name} is damaged, so only its start was read")

    def _take(self, folder: str, point: tfevents.Point) -> None:
        key = folder, point.tag
        if key not in self._plugins:
            kept = any(p.match(point.tag) for p in self._include) and not any(p.match(point.tag) for p in self._exclude)
            self._plugins[key] = (point.plugin or "scalars") if kept else ""
        if isinstance(point.value, float) and self._plugins[key] == "scalars":
            steps, values = self._curves.setdefault(key, (array("q"), array("d")))
            steps.append(point.step)
            values.append(point.value)
        elif isinstance(point.value, str) and self._plugins[key] == "text":
            self._texts[key] = point.value

    def _conclude(self) -> None:
        found: dict[tuple[str, str], float | str] = dict(self._texts)
        first, last = self._settings.get("skipFirst", 0), self._settings.get("skipLast", 0)
        for key, (steps, values) in self._curves.items():
            order = sorted(range(len(steps)), key=steps.__getitem__)[first : max(0, len(steps) - last)]
            if order:
                found[key] = _reduce([values[at] for at in order], self._settings.get("aggregate", "last"))
            else:
                self._note("skip", f"skipFirst and skipLast leave none of the {len(steps)} points of '{key[1]}'")
        for name, ratio in self._settings.get("ratios", {}).items():
            for (at, tag), value in list(found.items()):
                if tag == ratio["tag"] and isinstance(value, float):
                    found[at, name] = value / ratio["over"]
        if self._expected and not self._curves:
            what = "no scalar whose tag is included" if self._plugins else "no TensorBoard file with a point"
            self._note("tensorboard", f"found {what} in $TRIALYARD_OUTPUT_DIR/{self._settings['tensorboard']}")
        # Keras writes train/ and validation/ with the same tags, and those must not be mixed.
        folders = Counter(tag for _, tag in {*found, *self._curves})
        self._final({tag if folders[tag] == 1 else os.path.join(at, tag): value for (at, tag), value in found.items()})


def _reduce(values: list[float], how: str) -> float:
    if how == "last":
        return values[-1]
    if any(map(math.isnan, values)):
        return math.nan
    return statistics.median(values) if how == "median" else sum(values) / len(values)
