"""The callback for XGBoost."""

from __future__ import annotations

import pydoc
from typing import Any

from xgboost import collective
from xgboost.callback import TrainingCallback

from trialyard.callbacks import reporting


class XGBoostCallback(TrainingCallback):
    """Reports each round's metrics as DATASET_METRIC, such as `validation_0_rmse`. For `train`, `cv` and estimators.

    With early stopping, the trial's value is that of the best iteration.
    """

    def __init__(self) -> None:
        super().__init__()
        self._earlier_rounds = 0  # Those of a model whose training goes on.
        self._log: dict[str, dict[str, list[Any]]] = {}

    def before_training(self, model: Any) -> Any:
        self._earlier_rounds, self._log = model.num_boosted_rounds(), {}
        if collective.get_rank() == 0:
            reporting.fit_began()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if reporting.in_trial() and collective.get_rank() == 0:
            self._log = evals_log
            number = self._earlier_rounds + epoch + 1
            if reporting.is_reported_round(number):
                reporting.point(number, self._metrics(epoch))
        return False

    def after_training(self, model: Any) -> Any:
        rounds = max((len(scores) for metrics in self._log.values() for scores in metrics.values()), default=0)
        if rounds:
            # The last round may have been left out, or an earlier callback may have ended it before this one saw it.
            reporting.point(self._earlier_rounds + rounds, self._metrics(rounds - 1))
            best = model.attr("best_iteration")
            if best is not None and int(best) >= self._earlier_rounds:
                reporting.kept(self._metrics(int(best) - self._earlier_rounds))
        self._log = {}
        return model

    def __reduce__(self) -> Any:
        """An estimator is pickled with its callbacks, and may be loaded where there is no Trialyard.

        So the pickle looks for this class when it is loaded, and else takes XGBoost's own, which does nothing.
        """
        if type(self) is not XGBoostCallback:  # A subclass is the user's own, and may have a state to keep.
            return super().__reduce__()
        module = _OnLoading(pydoc.locate, __name__)  # This gives None for a module that is missing.
        return _OnLoading(getattr, module, "XGBoostCallback", TrainingCallback), ()

    def _metrics(self, index: int) -> dict[str, float]:
        """In `cv`, a score is a mean and a standard deviation."""
        return {
            f"{dataset}_{metric}": float(scores[index][0] if isinstance(scores[index], tuple) else scores[index])
            for dataset, metrics in self._log.items()
            for metric, scores in metrics.items()
        }


class _OnLoading:
    """In a pickle, this stands for what the function will return when the pickle is loaded."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call

    def __call__(self) -> XGBoostCallback:
        """`copy` calls this at once, as it makes no pickle."""
        return XGBoostCallback()
