"""Puts together the experiment for a script, from what its one run has shown."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard.errors import listed
from trialyard.init import config_files, needs, option_words
from trialyard.init import metrics as metrics_of
from trialyard.init.metrics import Metric
from trialyard.init.probe import Probe
from trialyard.init.ranges import has
from trialyard.init.script import Script, assignment, place_of
from trialyard.init.selection import Selection, select
from trialyard.runner.observer.option import Option

MAX_OTHER_METRICS = 3  # Each that is printed takes a line of the file.
LEAST_POINTS = 4  # A shorter curve leaves nothing to save by stopping early.


@dataclass
class Proposal:
    script: Script
    command: str
    selection: Selection
    metrics: list[Metric]  # The best objective comes first.
    sources: list[dict[str, Any]]
    why_no_stopper: str | None
    preload: list[str]
    requirements: Path | None
    data: list[str]
    remarks: list[str] = field(default_factory=list)

    @property
    def objective(self) -> Metric | None:
        """None unless both the metric and its direction are known."""
        first = self.metrics[0] if self.metrics else None
        return first if first and first.mode and first.is_result else None

    @property
    def trials(self) -> int:
        return min(50, 10 + 5 * len(self.selection.tuned))


def propose(probe: Probe) -> Proposal:
    script, options = probe.script, probe.options
    metrics = metrics_of.found_in(probe)
    by_loss = bool(metrics) and metrics[0].is_loss
    given = {option.name for option in options if place_of(option, script.arguments)}
    selection = select(options, given, by_loss)
    command = _command(script, selection, probe.observed["style"])

    # A script that takes a config file keeps its hyperparameters either there or in its options.
    if config := config_files.find(options, script.folder):
        in_file = select(config.options, (), by_loss, sets_seed=False)
        if len(in_file.tuned) > len(selection.tuned):
            in_file.seed = selection.seed
            command = _command_with_config(script, config, selection.seed)
            selection, options = in_file, config.options

    proposal = Proposal(
        script=script,
        command=command,
        selection=selection,
        metrics=metrics,
        sources=_sources(metrics),
        why_no_stopper=_why_no_stopper(metrics[0], selection, options, probe.was_cut_off) if metrics else None,
        preload=needs.slow_imports(probe),
        requirements=needs.requirements(script.folder),
        data=needs.data(probe),
    )
    proposal.remarks = _remarks(probe, proposal)
    return proposal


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


def _sources(metrics: list[Metric]) -> list[dict[str, Any]]:
    """That of the objective. A regex reads one metric only, so a few more are added for the others that matter."""
    if not metrics or metrics[0].source is None:
        return []
    first, *others = metrics
    if "regex" in metrics[0].source:
        others = [one for one in others if one.source and "regex" in one.source and one.mode and not one.is_redrawn]
    else:
        others = []
    return [one.source for one in [first, *others[:MAX_OTHER_METRICS]] if one.source]


def _why_no_stopper(metric: Metric, selection: Selection, options: list[Option], was_cut_off: bool) -> str | None:
    """A stopper compares trials after as many reports, so those have to come at the same points of every trial."""
    count = len(metric.values)
    if count < LEAST_POINTS and not was_cut_off:
        return f"{metric.name} was reported {'only once' if count == 1 else f'only {count} times'}"
    if metric.is_redrawn and not metric.step:
        return f"{metric.name} is reported whenever a progress bar is drawn"
    lengths = [one.value for one in options if has("n?epochs", one.words) and not has("warm ?up|every", one.words)]
    epochs = [length for length in lengths if isinstance(length, int | float) and length > 0]
    if not epochs or not selection.tunes(option_words.BATCH_SIZE):
        return None
    may_be_epochs = metric.step == "epoch" or (was_cut_off and metric.step is None)
    if any(count in (length, length + 1) or (may_be_epochs and count < length) for length in epochs):
        return None
    return f"how often {metric.name} is reported depends on the batch size"


def _remarks(probe: Probe, proposal: Proposal) -> list[str]:
    """What the user should know before spending hours on the search."""
    name, remarks = probe.script.shown, []
    for option in probe.script.redirected:
        remarks.append(f"{option.name} was {option.value}. It now names a place in each trial's own folder.")
    if (objective := proposal.objective) and not objective.is_held_out and probe.was_cut_off:
        remarks.append(
            f"{name} gave no validation metric before it was ended, so this optimises {objective.name}. If it gives "
            "one later, delete the file, and run init again with a longer --time-limit or with arguments for a "
            "short run."
        )
    if shared := needs.written_elsewhere(probe):
        remarks.append(
            f"{name} wrote {listed(shared, 3)}, outside its folder, where all trials would overwrite each other. "
            "Give it a relative path there."
        )
    if fetched := needs.fetched_data(probe):
        remarks.append(
            f"{name} wrote data to {listed(fetched, 3)}, and every trial would do so again. "
            "Run it once by hand, and the trials will find that data."
        )
    return remarks
