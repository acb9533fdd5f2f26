"""Puts together the experiment for a script, from what its one run has shown."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.errors import listed
from trialyard.init import config_files, metrics, needs
from trialyard.init import objective as objectives
from trialyard.init.metric import Metric
from trialyard.init.objective import Objective
from trialyard.init.probe import Probe
from trialyard.init.script import Script, assignment, place_of
from trialyard.init.selection import Selection, select
from trialyard.runner.observer.option import Option


@dataclass(frozen=True)
class Proposal:
    script: Script
    command: str
    selection: Selection
    metrics: list[Metric]  # The best objective comes first.
    sources: list[dict[str, Any]]
    objective: Objective | None  # None if the user has to fill it in.
    why_no_stopper: str | None
    preload: list[str]
    requirements: Path | None
    data: list[str]
    remarks: list[str]

    @property
    def trials(self) -> int:
        return min(50, 10 + 5 * len(self.selection.tuned))


def propose(probe: Probe) -> Proposal:
    script, options = probe.script, probe.observed.options
    found = metrics.found_in(probe)
    ranked = objectives.ranked(found, probe.printed)
    objective = objectives.choose(ranked[0], found, probe) if ranked else None

    by_loss = bool(ranked) and ranked[0].is_loss
    given = {option.name for option in options if place_of(option, script.arguments)}
    selection = select(options, given, by_loss)
    command = _command(script, selection, probe.observed.style)

    # A script that takes a config file keeps its hyperparameters either there or in its options.
    if config := config_files.find(options, script.folder):
        in_file = select(config.options, (), by_loss, sets_seed=False)
        if len(in_file.tuned) > len(selection.tuned):
            in_file.seed = selection.seed
            command = _command_with_config(script, config, selection.seed)
            selection, options = in_file, config.options

    return Proposal(
        script=script,
        command=command,
        selection=selection,
        metrics=ranked,
        sources=objectives.sources(ranked, objective),
        objective=objective,
        why_no_stopper=objectives.why_no_stopper(objective, selection, options, probe) if objective else None,
        preload=needs.slow_imports(probe),
        requirements=needs.requirements(script.folder),
        data=needs.data(probe),
        remarks=list(_remarks(probe, objective)),
    )


def _command(script: Script, selection: Selection, style: str) -> str:
    first = [f"{{{{{option.name}:{style}}}}}" for option in selection.tuned if option.comes_first]
    last = [f"{{{{args:{style}}}}}"] if len(first) < len(selection.tuned) else []
    if selection.seed:
        (first if selection.seed.comes_first else last).append(_seed(selection.seed))
    return " ".join(["python", shlex.join(script.target), *first, *script.words(without=selection.tuned), *last])


def _command_with_config(script: Script, config: config_files.ConfigFile, seed: Option | None) -> str:
    placeholder = f"{{{{config:{config.option.value}}}}}"
    if config.option.spellings:
        first, rest = [assignment(config.option, placeholder)], script.words(without=[config.option])
    else:
        quoted = shlex.quote(config.option.value)
        first, rest = [], [placeholder if word == quoted else word for word in script.words()]
    if seed:
        first.append(_seed(seed))
    words = [*first, *rest] if config.option.comes_first else [*rest, *first]
    return " ".join(["python", shlex.join(script.target), *words])


def _seed(option: Option) -> str:
    return assignment(option, '"$TRIALYARD_REPEAT"')


def _remarks(probe: Probe, objective: Objective | None) -> Iterator[str]:
    """What the user should know before spending hours on the search."""
    name = probe.script.shown
    for option, word in probe.script.replacements:
        yield f"{option.name} was {option.value}. It is now {word}, a new place in each trial's own folder."
    if objective and objective.metric.may_be_of_training:
        yield (
            f"{name} gave no validation metric. If {objective.metric.name} is of the training data, "
            "the search will favour settings that overfit."
        )
    if shared := [path for path in probe.observed.written_elsewhere if os.path.isfile(path)]:
        yield (
            f"{name} wrote {listed(shared, 3)}, outside its folder, where all trials would overwrite each other. "
            "Give it a relative path there."
        )
    if fetched := needs.fetched_data(probe):
        yield (
            f"{name} wrote data to {listed(fetched, 3)}, and every trial would do so again. "
            "Run it once by hand, and the trials will find that data."
        )
