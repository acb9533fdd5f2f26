"""The callback for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from trialyard.callbacks import reporting


class TransformersCallback(TrainerCallback):
    """Reports what the Trainer logs, such as `eval_loss`, with the epoch as the step.

    With `load_best_model_at_end`, the trial's value is that of the best checkpoint.
    """

    def __init__(self) -> None:
        self._first_step: int | None = None  # The step at which training began or resumed. None outside training.

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self._first_step = state.global_step
            reporting.fit_began()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        # Before the first step, only the sanity check of `eval_on_start` is logged.
        if self._first_step is not None and state.global_step > self._first_step:
            # The step is in the unit of the budget, so that it means the same for any batch size.
            step = state.global_step if args.max_steps > 0 else state.epoch
            reporting.point(step, reporting.with_epoch(reporting.numbers(logs or {}), state.epoch))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._first_step = None
        keeps_best = args.load_best_model_at_end or args.save_strategy == "best"
        if state.is_world_process_zero and keeps_best and state.best_model_checkpoint:
            # Its folder is called checkpoint-STEP. After a resume, the history has the earlier steps too.
            step = int(state.best_model_checkpoint.rpartition("-")[2])
            logged = {name: value for row in state.log_history if row["step"] == step for name, value in row.items()}
            reporting.kept(reporting.with_epoch(reporting.numbers(logged), logged.get("epoch", 0)))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        if state.is_world_process_zero and self._first_step is None:
            reporting.evaluated(reporting.numbers(metrics or {}))

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        self.on_evaluate(args, state, control, metrics)
