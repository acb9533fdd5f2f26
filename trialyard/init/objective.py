"""Picks the metric to optimise, and says which of its reports is a trial's value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trialyard.init import labelled_numbers, option_words
from trialyard.init.metric import Metric, Split
from trialyard.init.option_words import has
from trialyard.init.probe import Probe
from trialyard.init.selection import Selection
from trialyard.runner.metrics.direction import Better
from trialyard.runner.observer.option import Option, spaced
from trialyard.spec.search import MODES, Mode

MAX_OTHER_METRICS = 3  # Each that is printed takes a line of the file.
LEAST_POINTS = 4  # A shorter curve leaves nothing to save by stopping early.

_FOLD = re.compile(r"(?i)\bfold[ _:=#\[-]{0,3}(\d+)")
_DATA_WORDS = f"{labelled_numbers.VALIDATION}|{labelled_numbers.TEST}|{labelled_numbers.TRAINING}"


@dataclass(frozen=True)
class Objective:
    metric: Metric
    mode: Mode
    uses_best: bool  # The script keeps its best model, so a trial is as good as its best report.
    folds: int  # How many folds of a cross-validation the script runs, or 0.

    @property
    def is_mean_of_folds(self) -> bool:
        """The script gives a value for each fold, and no mean of its own."""
        return self.folds > 0 and len(self.metric.values) == self.folds and self.metric.source is not None


def ranked(metrics: Sequence[Metric], printed: str) -> list[Metric]:
    """Those that could be the objective, with the best first. Of several with one name, only the best is kept."""
    # Libraries print many numbers with names. Those are of interest only if the script gives nothing better.
    known = [metric for metric in metrics if metric.better and metric.is_result]
    unknown = [metric for metric in metrics if metric not in known and not _is_count(metric)]
    folds = _count_folds(printed)
    found = sorted(known or unknown, key=lambda metric: _preference(metric, folds))
    if known and all(metric.may_be_of_training for metric in known):
        curves = [one for one in unknown if one.split.is_held_out and one.is_result and len(set(one.values)) > 1]
        found = [*sorted(curves, key=lambda metric: metric.split), *found]
    best_of_name: dict[str, Metric] = {}
    for metric in found:
        best_of_name.setdefault(metric.name, metric)
    return list(best_of_name.values())


def choose(best: Metric, metrics: Sequence[Metric], probe: Probe) -> Objective | None:
    """None if that would be a guess. `metrics` are all that the script gave."""
    mode = MODES.get(best.better or _better_by_training(best, metrics))
    if mode is None or not best.is_result or is_too_early(best, probe):
        return None
    folds = _count_folds(probe.printed)
    is_curve = (len(best.values) > 1 or probe.was_cut_off) and not best.is_running and not folds
    return Objective(best, mode, is_curve and not best.may_be_of_training and _keeps_best(metrics, probe), folds)


def is_too_early(best: Metric, probe: Probe) -> bool:
    """Whether the script was ended while it had only trained, though it seems to validate its model later."""
    if not probe.was_cut_off or not best.may_be_of_training:
        return False
    words = spaced(probe.script.path.read_text(errors="replace"))
    return has(f"{labelled_numbers.VALIDATION}|{labelled_numbers.TEST}|evaluate", words)


def why_no_stopper(objective: Objective, selection: Selection, options: Sequence[Option], probe: Probe) -> str | None:
    """A stopper compares trials after as many reports, so those have to come at the same points of every trial."""
    metric, count = objective.metric, len(objective.metric.values)
    if objective.folds:
        return "only all folds together tell how good it is"
    if count < LEAST_POINTS and not probe.was_cut_off:
        return f"{metric.name} was reported {'only once' if count == 1 else f'only {count} times'}"
    if metric.is_running and not metric.step:
        return f"{metric.name} is reported whenever the script shows its progress"
    if metric.step == "step" and has("episodes?|episodic", metric.words):
        return "episodes end at other steps in each trial"
    lengths = [one.value for one in options if has("n?epochs", one.words) and not has("warm ?up|every", one.words)]
    epochs = [length for length in lengths if isinstance(length, int | float) and length > 0]
    if not epochs or not selection.tunes(option_words.BATCH_SIZE):
        return None
    may_be_epochs = metric.step == "epoch" or (probe.was_cut_off and metric.step is None)
    if any(count in (length, length + 1) or (may_be_epochs and count < length) for length in epochs):
        return None
    return f"how often {metric.name} is reported depends on the batch size"


def sources(metrics: Sequence[Metric], objective: Objective | None) -> list[dict[str, Any]]:
    """That of the first metric. A regex reads one metric only, so a few more are added for the others that matter."""
    if not metrics or metrics[0].source is None or not metrics[0].is_result:
        return []
    first = dict(metrics[0].source)
    if objective and objective.is_mean_of_folds:
        first["aggregate"] = "mean"
    if not metrics[0].is_read_by_regex:
        return [first]
    others = [one for one in metrics[1:] if one.is_read_by_regex and one.better and not one.is_running]
    return [first, *(one.source for one in others[:MAX_OTHER_METRICS] if one.source)]


def _preference(metric: Metric, folds: int) -> tuple[Any, ...]:
    """The lowest is the best objective. A score says more than a loss, unless it can no longer rise."""
    is_perfect = metric.better == "higher" and metric.values[-1] in (1, 100)
    is_flat = len(metric.values) > 2 and len(set(metric.values)) == 1
    numbered_set = re.search(r"\bvalid(?:ation)? (\d+)\b", metric.words)
    return (
        not metric.is_result,
        not _sums_up_folds(metric, folds),
        metric.split,
        metric.is_best_so_far,
        is_perfect or is_flat,
        metric.is_loss,
        has("precision|recall|top ?5|acc ?5", metric.words),  # Each of these tells only a part.
        -int(numbered_set[1]) if numbered_set else 0,  # Boosting libraries are given the training set first.
        metric.is_running,
        len(metric.values) == 1,
        metric.better == "lower",
        _inexactness(metric),
        len(metric.words.split()),
    )


def _inexactness(metric: Metric) -> int:
    """Files have all the digits that printed numbers lack. But a table with no steps may be one of predictions."""
    if metric.source is None:
        return 0
    if metric.is_read_by_regex:
        return 4
    if metric.source.get("jsonl") == "-":
        return 3
    if "tensorboard" in metric.source:
        return 2
    return 1 if metric.step or len(metric.values) == 1 else 5


def _is_count(metric: Metric) -> bool:
    return metric.source is not None and len(metric.values) == 1 and metric.values[0].is_integer()


def _count_folds(printed: str) -> int:
    folds = set(_FOLD.findall(printed))
    return len(folds) if len(folds) > 1 else 0


def _sums_up_folds(metric: Metric, folds: int) -> bool:
    """The other metrics of a cross-validation end with the value of its last fold alone."""
    words = "cv|oof|mean|avg|average|overall|final" if folds else "cv|oof"
    return len(metric.values) == 1 and metric.split is not Split.TRAINING and has(words, metric.words)


def _better_by_training(metric: Metric, metrics: Sequence[Metric]) -> Better | None:
    """In `Train: 0.93, Val: 0.81`, the names tell no direction, but the way that training moves its own value does."""
    for other in metrics:
        are_bare = re.fullmatch(_DATA_WORDS, metric.words) and re.fullmatch(_DATA_WORDS, other.words)
        is_measured = len(other.values) >= LEAST_POINTS and not all(value.is_integer() for value in other.values)
        if are_bare and is_measured and other.split is Split.TRAINING:
            first, later = other.values[0], other.values[len(other.values) // 2 :]
            return "higher" if min(later) > first else "lower" if max(later) < first else None
    return None


def _keeps_best(metrics: Sequence[Metric], probe: Probe) -> bool:
    """It reports its best value, saves a file such as best.pt, or has an option such as load_best_model_at_end on."""
    on = [option.words for option in probe.observed.options if str(option.value).lower() == "true"]
    reported = [metric.words for metric in metrics if metric.better]
    files = [spaced(path.name) for path in probe.written]
    return any(has(labelled_numbers.BEST, words) for words in [*reported, *files, *on])
