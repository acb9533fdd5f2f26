"""The callback for Lightning, under both of its names."""

from __future__ import annotations

import importlib
import math
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from trialyard.callbacks import reporting

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _base_classes() -> tuple[type, ...]:
    """Each package has a `Callback` of its own. Until the script has imported one of them, either may be meant."""
    imported = [name for name in _PACKAGES if name in sys.modules]
    names = imported or [name for name in _PACKAGES if find_spec(name.partition(".")[0])] or _PACKAGES
    return tuple(importlib.import_module(name).Callback for name in names)


if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    Callback = type("Callback", _base_classes(), {})


class LightningCallback(Callback):
    """Reports what the module logs, after each validation and each epoch, with the epoch as the step.

    If a `ModelCheckpoint` monitors a metric, the trial's value is that of the best checkpoint.
    """

    # Every rank has to read `trainer.callback_metrics` wherever one does, as that may wait for all the others.

    def __init__(self) -> None:
        self._before_validation: dict[str, Any] = {}
        self._validation_names: set[str] = set()
        self._epoch_end: float | None = None  # The step of an epoch whose metrics have yet to be reported.
        self._latest: dict[str, float] = {}
        self._best: dict[str, float] = {}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Forgets an earlier fit. This comes before a checkpoint is loaded."""
        self._validation_names, self._epoch_end, self._latest = set(), None, {}

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            reporting.fit_began()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if reporting.in_trial():
            self._follow_checkpoint(trainer)
            self._before_validation = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not reporting.in_trial() or trainer.sanity_checking:
            return
        # Lightning still has the metrics of training, which may be those of the epoch before.
        before, self._before_validation = self._before_validation, {}
        logged = {name: value for name, value in trainer.callback_metrics.items() if value is not before.get(name)}
        if trainer.state.fn == "fit":
            self._validation_names.update(logged)
            self._report(trainer, _step(trainer), logged)
        elif trainer.is_global_zero:
            reporting.evaluated(reporting.numbers(logged))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """The module's own hook of this name comes later, and may log more. So the report waits for the next hook."""
        if reporting.in_trial():
            self._epoch_end = _step(trainer)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._report_epoch(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report_epoch(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if reporting.in_trial() and trainer.is_global_zero:
            self._follow_checkpoint(trainer)
            reporting.kept(self._best)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        if reporting.in_trial():
            logged = trainer.callback_metrics
            if trainer.is_global_zero:
                reporting.evaluated(reporting.numbers(logged))

    def state_dict(self) -> dict[str, Any]:
        """A resumed fit may never beat its earlier best. Outside a trial, checkpoints stay as they would be."""
        return {"latest": dict(self._latest), "best": dict(self._best)} if self._latest else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._latest, self._best = dict(state_dict["latest"]), dict(state_dict["best"])

    def _report_epoch(self, trainer: Any) -> None:
        step, self._epoch_end = self._epoch_end, None
        if step is not None:
            logged = trainer.callback_metrics
            self._report(trainer, step, {name: logged[name] for name in logged if name not in self._validation_names})
            self._follow_checkpoint(trainer)

    def _report(self, trainer: Any, step: float, logged: dict[str, Any]) -> None:
        if trainer.is_global_zero:
            values = reporting.numbers(logged)
            if _counts_epochs(trainer):
                values = reporting.with_epoch(values, step)
            self._latest.update(values)
            reporting.point(step, values)

    def _follow_checkpoint(self, trainer: Any) -> None:
        """Checkpoints are saved after this callback has run. If there is a new best one, it has the latest metrics."""
        scores = (
            reporting.numbers({checkpoint.monitor: checkpoint.best_model_score})
            for checkpoint in trainer.checkpoint_callbacks
            if getattr(checkpoint, "monitor", None)
        )
        score = next(filter(None, scores), {})
        if not score:
            self._best = {}
        elif not score.items() <= self._best.items():
            self._best = {**self._latest, **score}


def _counts_epochs(trainer: Any) -> bool:
    """Steps are in the unit of the budget, so that they mean the same for any batch size.

    A fraction of an epoch cannot be given if its length is unknown.
    """
    if trainer.max_steps > 0 and trainer.max_epochs in (None, -1):
        return False
    return math.isfinite(trainer.num_training_batches) or trainer.val_check_batch == math.inf


def _step(trainer: Any) -> float:
    if not _counts_epochs(trainer):
        return float(trainer.global_step)
    if math.isinf(trainer.num_training_batches):
        return float(trainer.current_epoch + 1)
    batches = trainer.fit_loop.epoch_loop.batch_idx + 1
    return float(trainer.current_epoch + batches / trainer.num_training_batches)
