"""The base class of NNI's tuners."""

from __future__ import annotations

import contextlib
from typing import Any

from .recoverable import Recoverable


class NoMoreTrialError(Exception):
    """The tuner has nothing to propose, for now or for good."""


class Tuner(Recoverable):
    def update_search_space(self, search_space: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must implement update_search_space")

    def generate_parameters(self, parameter_id: int, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement generate_parameters")

    def generate_multiple_parameters(self, parameter_id_list: list[int], **kwargs: Any) -> list[Any]:
        generated = []
        with contextlib.suppress(NoMoreTrialError):
            for parameter_id in parameter_id_list:
                generated.append(self.generate_parameters(parameter_id, **kwargs))
        return generated

    def receive_trial_result(self, parameter_id: int, parameters: Any, value: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must implement receive_trial_result")

    def trial_end(self, parameter_id: int, success: bool, **kwargs: Any) -> None:
        """Optional."""

    def import_data(self, data: list[dict[str, Any]]) -> None:
        """Optional."""

    def _accept_customized_trials(self, accept: bool = True) -> None:
        self._accept_customized = accept
