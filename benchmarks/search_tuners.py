"""Every tuner in the search benchmark behind the same two calls. The peers keep their defaults."""

import itertools
import logging
import pkgutil
from typing import Any, Protocol

from problems import Params

# What runs through Optuna's API, and its sampler.
SAMPLERS = {
    "Optuna": "optuna.samplers.TPESampler",
    "Optuna GP": "optuna.samplers.GPSampler",
    "Sampler": "trialyard.optuna.Sampler",
}


class Contestant(Protocol):
    def ask(self) -> tuple[Any, Params]:
        """A handle for `tell`, and the parameters to try."""

    def tell(self, handle: Any, loss: float | None) -> None:
        """None is a failed trial."""


def contestant(name: str, space: Params, seed: int) -> Contestant:
    if name == "NNI TPE":
        return NniTpe(space, seed)
    if name in SAMPLERS:
        return Optuna(space, pkgutil.resolve_name(SAMPLERS[name])(seed=seed))
    return Ours(name, space, seed)


class Ours:
    def __init__(self, tuner: str, space: Params, seed: int) -> None:
        from trialyard import Search

        self.search = Search(space, tuner=tuner, mode="minimize", seed=seed)

    def ask(self) -> tuple[Any, Params]:
        trial = self.search.ask()
        return trial, trial.params

    def tell(self, handle: Any, loss: float | None) -> None:
        self.search.tell(handle, loss)


class NniTpe:
    def __init__(self, space: Params, seed: int) -> None:
        from nni.algorithms.hpo.tpe_tuner import TpeTuner

        logging.getLogger("nni").setLevel(logging.ERROR)
        self.tuner = TpeTuner(optimize_mode="minimize", seed=seed)
        self.tuner.update_search_space(space)
        self.ids = itertools.count()

    def ask(self) -> tuple[Any, Params]:
        number = next(self.ids)
        params = self.tuner.generate_parameters(number)
        return (number, params), params

    def tell(self, handle: Any, loss: float | None) -> None:
        if loss is not None:
            self.tuner.receive_trial_result(*handle, loss)
        self.tuner.trial_end(handle[0], loss is not None)


class Optuna:
    def __init__(self, space: Params, sampler: Any) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(sampler=sampler)
        self.failed = optuna.trial.TrialState.FAIL
        self.space = space

    def ask(self) -> tuple[Any, Params]:
        trial = self.study.ask()
        return trial, {name: self._suggest(trial, name, node) for name, node in self.space.items()}

    def tell(self, handle: Any, loss: float | None) -> None:
        self.study.tell(handle, loss, state=self.failed if loss is None else None)

    def _suggest(self, trial: Any, name: str, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        kind, value = node["_type"], node["_value"]
        if kind == "choice" and isinstance(value[0], dict):
            branches = {branch["_name"]: branch for branch in value}
            label = trial.suggest_categorical(name, list(branches))
            return {k: self._suggest(trial, f"{label}.{k}", part) for k, part in branches[label].items()}
        if kind == "choice":
            return trial.suggest_categorical(name, value)
        if kind == "randint":
            return trial.suggest_int(name, value[0], value[1] - 1)
        step = value[2] if kind == "quniform" else None
        return trial.suggest_float(name, value[0], value[1], step=step, log=kind == "loguniform")
