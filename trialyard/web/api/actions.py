"""What a page may ask for. Each goes through the experiment's manager, or takes its lock if there is none."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, StrictStr
from pydantic.alias_generators import to_camel

from trialyard.errors import InputError
from trialyard.manager.control import client, detach
from trialyard.manager.progress import Watcher
from trialyard.manager.provenance import drift
from trialyard.manager.trials import retries
from trialyard.spec import document, literals
from trialyard.store import lock
from trialyard.store.reader import Reader


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class AnyTrials(Body):
    trials: list[StrictInt | StrictStr] = Field([], max_length=10_000, description="Numbers or ids.")

    @property
    def names(self) -> list[str]:
        if "" in self.trials:
            raise InputError("A trial's id cannot be empty.")
        return list(map(str, self.trials))


class SomeTrials(AnyTrials):
    trials: Annotated[list[StrictInt | StrictStr], Field(min_length=1, max_length=10_000)]


class Exclusion(SomeTrials):
    excluded: bool = Field(True, description="False lets them count again.")


class Addition(Body):
    params: dict[str, Any] = Field(description="Nested. One that is left out takes its median or its first option.")


class Changes(Body):
    """Only the keys that are given change. Null lifts a limit. A duration is seconds, or text such as 2h."""

    trial_concurrency: StrictInt = 1
    max_trial_number: StrictInt | None = None
    max_experiment_duration: StrictFloat | str | None = None
    max_trial_duration: StrictFloat | str | None = None
    search_space: dict[str, Any] | str = Field({}, description="The whole space, also as YAML or JSON text.")


def stop(folder: Path) -> str:
    return client.stop(folder, Watcher())


def resume(folder: Path) -> str:
    changed = drift.describe(folder)
    detach.resume(folder, from_server=True)
    return " ".join(["Resumed. It runs in the background.", *changed])


def retry(folder: Path, given: AnyTrials) -> str:
    with Reader(folder) as store:
        trials = retries.to_retry(store, given.names)
    if not trials:
        return "No trial has failed, so there is nothing to retry."
    if answer := client.retry_live(folder, given.names):
        return answer
    changed = drift.describe(folder)
    detach.resume(folder, given.names, from_server=True)
    return " ".join([f"Resumed, to run {len(trials)} trial{'s' * (len(trials) > 1)} again.", *changed])


def add(folder: Path, given: Addition) -> str:
    sequence = client.add(folder, given.params)
    return f"Added trial {sequence}." + ("" if lock.is_held(folder) else " It starts when the experiment is resumed.")


def change(folder: Path, given: Changes) -> str:
    values = given.model_dump(by_alias=True, exclude_unset=True)
    if not values:
        raise InputError('Say what to change, such as {"trialConcurrency": 4}.')
    if isinstance(given.search_space, str):
        values["searchSpace"] = literals.marked(document.parse(given.search_space, "searchSpace").written())
        if not isinstance(values["searchSpace"], dict):  # as text it could name a file
            raise InputError("searchSpace: expected parameters, such as lr: {_type: uniform, _value: [0, 1]}.")
    return client.change(folder, values)
