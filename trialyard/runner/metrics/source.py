"""What all kinds of `metrics:` source do with the points that they read: choose, name, send and aggregate them."""

from __future__ import annotations

import os
import re
from typing import Any, Collection, Iterable, Mapping, NamedTuple, Protocol

from trialyard.runner.metrics.names import names_of
from trialyard.runner.metrics.series import CurvePicker, CurveRules, Point, Series
from trialyard.runner.metrics.values import Value, Values

# CSV and TensorBoard files hold all that a script logs, so their curves are limited.
JUDGED_IN_FULL = 1000  # So many steps of an objective are sent before its curve is thinned.
OTHERS_IN_FULL = 200
MOST_OTHER_CURVES = 20  # Of further metrics, only the value at the end is sent.


def reads_output(settings: Mapping[str, Any]) -> bool:
    """Whether an entry of `metrics:` reads the trial's output. The others read files."""
    return "regex" in settings or settings.get("jsonl") == "-"


class Judged(NamedTuple):
    """The metrics that a trial is judged by."""

    names: Collection[str] = ()
    best: Mapping[str, int] = {}  # The objectives with `use: best`. A value times the number is a loss.


class Sink(Protocol):
    """Where a source sends what it has read. `Reports` is the only one."""

    def curve(self, step: float, values: Values, yields: bool) -> None: ...
    def withdraw(self, name: str, step: float, yields: bool) -> None: ...
    def aggregates(self, values: Values, how: str) -> None: ...
    def notice(self, text: str) -> None: ...
    def note(self, kind: str, text: str) -> None: ...
    def quoted(self, text: str) -> str: ...


class _Metric:
    """One tag in one place. `divisor` is that of a ratio."""

    def __init__(self, divisor: float) -> None:
        self.series = Series()
        self.divisor = divisor
        self.name: str | None = None  # None while it may yet have to be told from the same tag in another place.
        self.picker: CurvePicker | None = None  # None if it has no curve.
        self.confirmed = 0  # So many points are in the file as it is now. It is fewer while the file is written anew.
        self.first = 0  # The first of the points that have come from the file's present content.
        self.is_rewound = False

    def shown(self, value: Value) -> Value:
        return value if isinstance(value, str) else value / self.divisor


class Source:
    """`settings` is one entry of `metrics:`.

    With `yields`, its curve of a metric gives way if the trial reports that metric in any other way too.
    """

    def __init__(self, settings: dict[str, Any], judged: Judged, sink: Sink, yields: bool = False) -> None:
        self.settings = settings
        self.sink = sink
        self.judged = judged
        self.whole_paths = False  # Whether a name has the whole path of its place, or only the part that differs.
        self._yields = yields
        self._is_tensorboard = "tensorboard" in settings
        self._is_limited = self._is_tensorboard or "csv" in settings
        self._aggregate = settings.get("aggregate", "last" if self._is_tensorboard else None)
        self._skipped: tuple[int, int] = settings.get("skipFirst", 0), settings.get("skipLast", 0)
        self._include = [re.compile(text) for text in settings.get("include") or [""]]
        self._exclude = [re.compile(text) for text in settings.get("exclude") or []]
        self._tags: dict[str, dict[str, float]] = {}  # For each tag that was read: the tags it gives, with divisors.
        self._metrics: dict[str, dict[str, _Metric]] = {}  # By tag, and then by place.
        self._places: set[str] = set()
        self._other_curves: set[_Metric] = set()

    @property
    def is_empty(self) -> bool:
        return not any(self._metrics.values())

    @property
    def has_seen_tags(self) -> bool:
        """Whether it has read any metric, included or not."""
        return bool(self._tags)

    def add(self, place: str, step: float | None, values: Values, batch: float = 0) -> None:
        """Takes one row. Without a step, each metric's points are numbered from 0."""
        changed = []
        for read_tag, value in values.items():
            for tag, divisor in self._tags_from(read_tag).items():
                places = self._metrics.setdefault(tag, {})
                is_new = place not in places
                if is_new:
                    places[place] = _Metric(divisor)
                    self._places.add(place)
                metric = places[place]
                self._put(metric, step, value, batch)
                if is_new:
                    self._name(tag, at_end=False)
                changed.append(metric)
        self._send(changed, at_end=False)

    def rewind(self, place: str) -> None:
        """The place's file has been written anew, and its rows will come again from the first."""
        for places in self._metrics.values():
            if metric := places.get(place):
                metric.confirmed, metric.is_rewound = metric.first, True

    def drop_unconfirmed(self, place: str) -> None:
        """The place's file is complete. If it was written anew with fewer rows, the others do not count."""
        for places in self._metrics.values():
            metric = places.get(place)
            if metric and not metric.is_rewound and metric.confirmed < len(metric.series):
                self._cut(metric, metric.confirmed)

    def forget(self, place: str) -> None:
        """Takes back all that has come from the place."""
        self._places.discard(place)
        for places in self._metrics.values():
            if metric := places.pop(place, None):
                self._cut(metric, 0)
                self._other_curves.discard(metric)

    def finish(self) -> None:
        """Sends the rest of each curve, and the aggregates."""
        aggregates: Values = {}
        for tag, places in self._metrics.items():
            for metric in places.values() if self._is_tensorboard else ():
                self._sort(metric)
            self._name(tag, at_end=True)
            self._send(places.values(), at_end=True)
            for metric in places.values():
                aggregates.update(self._conclude(tag, metric))
            names = sorted(str(metric.name) for metric in places.values())
            if tag in self.judged.names and names and tag not in names:
                self.sink.note("places", f"several files have '{tag}'. Name one of them: {', '.join(names[:5])}")
        self.sink.aggregates(aggregates, self._aggregate or "last")

    def _tags_from(self, tag: str) -> dict[str, float]:
        if tag not in self._tags:
            ratios = self.settings.get("ratios", {})
            given = {} if tag in ratios else {tag: 1.0}
            given.update({name: ratio["over"] for name, ratio in ratios.items() if ratio["tag"] == tag})
            is_kept = any(one.match(tag) for one in self._include) and not any(one.match(tag) for one in self._exclude)
            self._tags[tag] = given if is_kept else {}
        return self._tags[tag]

    def _put(self, metric: _Metric, step: float | None, value: Value, batch: float) -> None:
        """A point that was there before the file was written anew counts once. One that has changed is replaced."""
        series, point = metric.series, Point(metric.confirmed if step is None else step, value, batch)
        if metric.confirmed < len(series) and not series.has_at(metric.confirmed, point):
            if metric.is_rewound and "csv" in self.settings:
                # A file that keeps only its latest rows has not taken back the earlier ones.
                metric.confirmed = series.count_before(point.step)
            elif metric.is_rewound:
                # JSON lines that begin differently are another fold or phase, and the curve goes on.
                metric.first = metric.confirmed = len(series)
                point = point._replace(step=len(series) if step is None else step)
            if metric.confirmed < len(series) and not series.has_at(metric.confirmed, point):
                self._cut(metric, metric.confirmed)
        if metric.confirmed == len(series):
            series.append(point)
        metric.confirmed += 1
        metric.is_rewound = False

    def _cut(self, metric: _Metric, length: int) -> None:
        self._withdraw(metric, length)
        metric.series.cut(length)

    def _withdraw(self, metric: _Metric, length: int) -> None:
        step = metric.picker.go_back(length) if metric.picker else None
        if step is not None and metric.name:
            self.sink.withdraw(metric.name, step, self._yields)

    def _sort(self, metric: _Metric) -> None:
        """TensorBoard's points count in the order of their global steps, whenever they were written."""
        if order := metric.series.order_by_batch():
            points = [metric.series[index] for index in order]
            self._cut(metric, 0)
            for point in points:
                metric.series.append(point)

    def _name(self, tag: str, at_end: bool) -> None:
        """Names the tag in each place that has it, unless another place is likely to get it too."""
        places = self._metrics[tag]
        names = names_of(tag, list(places), self.judged.names, self.whole_paths)
        for (place, metric), name in zip(places.items(), names):
            # Keras begins validation/ only when train/ has its first epoch.
            expects_others = len(self._places) > 1 or os.path.basename(place).startswith("train")
            is_settled = at_end or len(places) > 1 or name in self.judged.names or not expects_others
            if is_settled and name != metric.name:
                self._withdraw(metric, 0)
                metric.name = name
                metric.picker = self._picker(metric, name)
                self._send([metric], at_end=False)

    def _picker(self, metric: _Metric, name: str) -> CurvePicker | None:
        in_full = JUDGED_IN_FULL if self._is_limited else None
        if self._is_limited and name not in self.judged.names:
            is_full = len(self._other_curves) >= MOST_OTHER_CURVES and metric not in self._other_curves
            if is_full or (self._is_tensorboard and isinstance(metric.series[0].value, str)):
                return None
            self._other_curves.add(metric)
            in_full = OTHERS_IN_FULL
        sign = self.judged.best.get(name, 0)
        return CurvePicker(metric.series, CurveRules(*self._skipped, in_full, sign, not self._is_tensorboard))

    def _send(self, metrics: Iterable[_Metric], at_end: bool) -> None:
        rows: dict[float, Values] = {}
        for metric in metrics:
            if metric.picker and metric.name:
                for index in metric.picker.due(at_end):
                    row = rows.setdefault(metric.series.steps[index], {})
                    row[metric.name] = metric.shown(metric.series[index].value)
        for step, values in rows.items():
            self.sink.curve(step, values, self._yields)

    def _conclude(self, tag: str, metric: _Metric) -> Values:
        """Gives its aggregate, if the source has one."""
        series, name = metric.series, str(metric.name)
        is_text = self._is_tensorboard and isinstance(series[len(series) - 1].value, str)
        skip_first, skip_last = (0, 0) if is_text else self._skipped
        value = series.aggregate(self._aggregate or "last", skip_first, skip_last)
        if value is None:
            self.sink.note("skip", f"skipFirst and skipLast leave none of the {len(series)} points of '{tag}'")
        elif self._aggregate:
            return {name: metric.shown(value)}
        elif not metric.picker:
            self.sink.curve(series.steps[-1 - skip_last], {name: metric.shown(value)}, self._yields)
        return {}
