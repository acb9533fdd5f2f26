"""Loads what `tune` has pickled for its caller: the models that the function returned, and the objects of the space."""

import io
import pickle
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trialyard.analysis.outputs import is_collected
from trialyard.analysis.readings import valued_attempt
from trialyard.errors import InputError, TrialyardError, did_you_mean, explain
from trialyard.runner import layout
from trialyard.runner.function import options, returned
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def load_model(folder: Path, sequence: int, name: str | None) -> Any:
    """Without `name`, it is the only one that the trial has returned, or else the one called "model"."""
    with Reader(folder) as store:
        trial = store.trial(str(sequence))
        saved = (folder / layout.output(trial.id) / returned.FOLDER).glob(f"*{returned.SUFFIX}")
        files = {unquote(path.stem): path for path in sorted(saved)}
        wanted = name or (
            next(iter(files)) if len(files) == 1 and returned.MODEL not in trial.metrics else returned.MODEL
        )
        if wanted not in files:
            raise InputError(
                f"Trial {sequence} has no '{wanted}' to load. {_why_not(store, trial, wanted, list(files))}"
            )
    return _unpickled(files[wanted])


def load_objects(folder: Path) -> dict[str, Any]:
    """By their names. A space without objects has no such file."""
    path = folder / options.FILE
    return dict(_unpickled(path)) if path.exists() else {}


def _unpickled(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except Exception as error:
        raise TrialyardError(
            f"Cannot load {path}: {explain(error)} It needs the packages that it was made with, and a class "
            "from a script or a notebook has to be defined here too."
        ) from error


def _why_not(store: Reader, trial: Trial, wanted: str, others: list[str]) -> str:
    if wanted in trial.metrics:
        return f"Its metric of that name is: {trial.metrics[wanted]}"
    if others:
        return f"Say which with `name`.{did_you_mean(wanted, others)}"
    attempt = valued_attempt(store, trial)
    ran_here = any(one.name == trial.service and one.platform == "local" for one in spec_of(store).services)
    if attempt and not ran_here and not is_collected(store.folder, attempt):
        return f'Its files have not come back from {attempt.place}. With collect="all", those of every trial do.'
    return 'The function has to return it, as in {"loss": loss, "model": model}.'


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _torch_storage
        return super().find_class(module, name)


def _torch_storage(data: bytes) -> Any:
    """The GPU on which a model was trained need not exist here, so its tensors are loaded on the CPU."""
    import torch

    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
