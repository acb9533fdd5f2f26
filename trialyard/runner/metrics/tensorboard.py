"""The `tensorboard` source: follows one event file."""

from __future__ import annotations

import itertools
import math
import os

from trialyard.runner.metrics import tfevents
from trialyard.runner.metrics.source import Source

AT_ONCE = 500  # The most records read from a file in one tick, so that the runner stays responsive.
_LIGHTNINGS_PLACEHOLDER = ("hp_metric", 0, -1.0)  # It writes this tag, step and value before the training begins.


class EventFile:
    """`name` is the file's name for the user. All the files of one folder make the same curves."""

    def __init__(self, path: str, name: str, source: Source) -> None:
        self.place = os.path.dirname(name)
        self._path = path
        self._name = name
        self._source = source
        self._offset: float = 0
        self._plugins: dict[str, str] = {}
        self._is_of_keras = os.path.basename(self.place) in ("train", "validation")
        step = source.settings["step"]
        self._epochs = None if step == "step" else _Epochs(step, self.place, source)

    def skip_existing(self, remember: bool) -> None:
        """Event files only grow, so there is nothing to remember but their size."""
        self._offset = os.path.getsize(self._path)

    def read(self, to_end: bool, ends_whole: bool) -> None:
        """Each record has a checksum, so it does not matter whether the file ends whole."""
        size = os.path.getsize(self._path)
        if size > self._offset:
            self._read_records(size, None if to_end else AT_ONCE)
        if to_end and self._epochs:
            self._epochs.finish()

    def _read_records(self, size: int, count: int | None) -> None:
        note = self._source.sink.note
        with open(self._path, "rb") as file:
            file.seek(int(self._offset))
            try:
                for record in itertools.islice(tfevents.records(file, size), count):
                    try:
                        points = tfevents.points(record or b"\xff")
                    except ValueError:
                        note("tfevents", f"left out a damaged record of {self._name}")
                        continue
                    for point in points:
                        self._take(point)
                self._offset = file.tell()
            except tfevents.Damaged:
                self._offset = math.inf
                note("tfevents", f"{self._name} is damaged, so only its start was read")

    def _take(self, point: tfevents.Point) -> None:
        plugin = self._plugins.setdefault(point.tag, point.plugin or "scalars")
        if point[:3] == _LIGHTNINGS_PLACEHOLDER and point.tag in self._source.judged.names:
            return
        # Keras has no tag for the epoch, as that is the step of these tags already.
        is_by_epoch = self._is_of_keras and point.tag.startswith(("epoch_", "evaluation_"))
        if isinstance(point.value, float) and plugin == "scalars" and self._epochs and not is_by_epoch:
            self._epochs.add(point.tag, point.step, point.value)
        elif point.value is not None and plugin == ("text" if isinstance(point.value, str) else "scalars"):
            self._source.add(self.place, point.step, {point.tag: point.value}, point.step)


class _Epochs:
    """Gives each point, as its step, the value that the tag `step_tag` has at the same global step, or had before.

    That tag may be written just after the point, so the point waits for it.
    """

    def __init__(self, step_tag: str, place: str, source: Source) -> None:
        self._step_tag = step_tag
        self._place = place
        self._source = source
        self._epoch: float | None = None
        self._global_step: int | None = None  # Where the epoch was last given.
        self._waiting: list[tuple[str, int, float]] = []

    def add(self, tag: str, global_step: int, value: float) -> None:
        self._waiting.append((tag, global_step, value))
        # `epoch` also finds Hugging Face's `train/epoch`.
        if f"/{tag}".endswith(f"/{self._step_tag}") and math.isfinite(value) and abs(value) < 2**53:
            earlier, self._epoch = self._epoch, float(f"{value:.7g}")  # The file holds it with single precision.
            self._global_step = global_step
            self._release(self._epoch if earlier is None else earlier)
        elif global_step == self._global_step and len(self._waiting) == 1:
            self._release(self._epoch)

    def finish(self) -> None:
        if self._epoch is None and any(global_step for _, global_step, _ in self._waiting):
            self._source.sink.note("step", f"its curves came only at its end, as no tag is called '{self._step_tag}'")
        self._release(self._epoch)

    def _release(self, earlier_epoch: float | None) -> None:
        for tag, global_step, value in self._waiting:
            epoch = self._epoch if global_step == self._global_step else earlier_epoch
            self._source.add(self._place, global_step if epoch is None else epoch, {tag: value}, global_step)
        self._waiting.clear()
