"""The callback for LightGBM."""

from __future__ import annotations

from multiprocessing.util import Finalize
from typing import Any, ClassVar

from trialyard.callbacks import reporting


class LightGBMCallback:
    """Reports each round's metrics as DATASET_METRIC, such as `valid_0_l2`. For `train`, `cv` and an estimator's `fit`.

    With early stopping, the trial's value is that of the best iteration.
    """

    # It belongs to the class, so that a callback has no state, and can be copied and pickled.
    _latest: ClassVar[_Fit | None] = None

    def __call__(self, env: Any) -> None:
        """LightGBM calls this before its own callbacks, so early stopping hides no round from it."""
        if not env.evaluation_result_list or not reporting.in_trial():
            return
        fit = LightGBMCallback._latest
        if fit is None or fit.model is not env.model:
            if fit is not None:
                fit.finish()
            fit = LightGBMCallback._latest = _Fit(env.model)
        fit.add(env.iteration + 1, _metrics(env.evaluation_result_list), is_last=env.iteration + 1 == env.end_iteration)


class _Fit:
    """LightGBM calls no callback at the end of a fit, and names its best iteration only after the last call.

    So that is looked up when the next fit begins, or else when the process exits.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._rounds: dict[int, dict[str, float]] = {}
        # It runs only once. Unlike a function given to `atexit`, it also runs in a child of `multiprocessing`.
        self.finish = Finalize(None, self._report_best, exitpriority=0)
        reporting.fit_began()

    def add(self, number: int, values: dict[str, float], is_last: bool) -> None:
        self._rounds[number] = values
        if is_last or reporting.is_reported_round(number):
            reporting.point(number, values)

    def _report_best(self) -> None:
        """Without early stopping, `best_iteration` is no round's number."""
        if best := self._rounds.get(self.model.best_iteration):
            reporting.kept(best)


def _metrics(results: list[Any]) -> dict[str, float]:
    values = {}
    for dataset, metric, value, *_ in results:
        # Before version 4.6, `cv` gives "cv_agg" as the dataset, and "valid l2" as the metric.
        name = metric.replace(" ", "_") if dataset == "cv_agg" else f"{dataset}_{metric}"
        values[name] = float(value)
    return values
