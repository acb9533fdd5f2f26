"""Writes a proposal as an experiment file, with comments that say what to check and what can be changed."""

import json
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialyard.init.proposal import Proposal
from trialyard.init.ranges import Range

WIDTH = 110

_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off|nan|inf|infinity)\Z)[a-z_][\w./@-]*", re.IGNORECASE | re.ASCII)


def text_of(proposal: Proposal, file: Path) -> str:
    sections = [
        _command(proposal, file),
        _space(proposal),
        _objective(proposal),
        _budget(proposal),
        _workers(proposal, file),
    ]
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def lines_to_fill_in(proposal: Proposal) -> list[str]:
    """For a script whose objective is not known."""
    results = [metric for metric in proposal.metrics if metric.is_result]
    if results:
        mode, other = ("maximize", "minimize") if results[0].better == "higher" else ("minimize", "maximize")
        return [f"objective: {inline({'metric': results[0].name, 'mode': mode})}    # or {other}"]
    return [
        "metrics: [{name: score, regex: 'the text in front of it ({number})'}]",
        "objective: {metric: score, mode: maximize}    # or minimize",
    ]


def inline(value: Any) -> str:
    """A value as YAML on one line. Text is quoted wherever it could be read as something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if isinstance(value, str) and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value)


def _command(proposal: Proposal, file: Path) -> Iterator[str]:
    yield from _comment(f"Tunes {proposal.script.path.name}. Run it with: trialyard run {file.name}")
    command = proposal.command
    is_plain = command.isprintable() and ": " not in command and " #" not in command and not command.endswith(":")
    yield f"trialCommand: {command if is_plain else inline(command)}"
    if (folder := os.path.relpath(proposal.script.folder, file.parent)) != ".":
        yield f"trialCodeDirectory: {inline(folder)}"
    yield "isolate: true    # each trial works in a folder of its own, and what it writes there is its output"
    if proposal.preload:
        yield "# These are imported once, and not by every trial."
        yield from textwrap.wrap(
            f"preload: {inline(proposal.preload)}", WIDTH, subsequent_indent="  ", break_long_words=False
        )


def _space(proposal: Proposal) -> Iterator[str]:
    selection = proposal.selection
    yield "# Ranges around the script's defaults. To stop tuning one, delete it here and under startingPoints."
    yield "searchSpace:"
    for name, found in selection.space.items():
        yield from _parameter(name, found)
    if selection.fixed:
        yield ""
        yield "# These options stay as they are."
        for reason, names in selection.fixed.items():
            yield from _comment(f"{reason}: {', '.join(names)}", indent="  ")
    yield ""
    yield "# The script's defaults are the first trial, so that `trialyard best` can say what tuning gained."
    yield "startingPoints:"
    yield "  - _name: defaults"
    yield from (f"    {inline(name)}: {inline(value)}" for name, value in selection.defaults.items())


def _parameter(name: str, found: Range) -> Iterator[str]:
    if not isinstance(found["_value"][0], dict):
        remark = "    # with type=bool, only empty text is false" if found["_value"] == ["true", ""] else ""
        yield f"  {inline(name)}: {inline(found)}{remark}"
        return
    yield from (f"  {inline(name)}:", "    _type: choice", "    _value:")
    for branch in found["_value"]:
        for at, (key, value) in enumerate(branch.items()):
            yield f"      {' ' if at else '-'} {inline(key)}: {inline(value)}"


def _objective(proposal: Proposal) -> Iterator[str]:
    if proposal.sources:
        yield "# Where the script gives its results."
        yield "metrics:"
        yield from (f"  - {inline(source)}" for source in proposal.sources)
    objective = proposal.objective
    if objective is None:
        yield "# FILL IN what is to be optimised, and remove the # in front:"
        yield from (f"# {line}" for line in lines_to_fill_in(proposal))
        yield "# assessor: Forecast    # stops the trials that cannot win, if the objective has a curve"
        return
    settings = {"metric": objective.metric.name, "mode": objective.mode}
    if objective.uses_best:
        yield "# The script keeps its best model, so a trial's best value counts. For the last, remove `use: best`."
        settings["use"] = "best"
    elif not objective.folds and len(objective.metric.values) > 1:
        yield "# A trial's last value counts. If the script keeps its best checkpoint, add `use: best`."
    yield f"objective: {inline(settings)}"
    if proposal.why_no_stopper:
        yield from _comment(f"No trial is stopped early, as {proposal.why_no_stopper}.")
    else:
        yield "assessor: Forecast    # stops the trials that cannot win"


def _budget(proposal: Proposal) -> Iterator[str]:
    yield f"maxTrialNumber: {proposal.trials}"
    yield "trialConcurrency: 1    # raise it if several trials fit on the machine"
    yield "# trialGpuNumber: 1    # gives each trial a GPU of its own"
    yield "# maxTrialDuration: 2h    # ends a trial that hangs"
    if proposal.selection.seed:
        yield "# repeats: 3    # runs each setting with three seeds, and compares the means"


def _workers(proposal: Proposal, file: Path) -> Iterator[str]:
    yield "# For other machines: trialyard run --service NAME. On this one, trials use your present environment."
    if proposal.requirements:
        yield f"requirements: {inline(os.path.relpath(proposal.requirements, file.parent))}"
    else:
        yield "# requirements: requirements.txt    # installed once on each machine"
    if proposal.data:
        yield f"data: {inline(proposal.data)}"
    else:
        yield "# data: [data]    # sent once to each machine"


def _comment(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)
    return [f"# {indent}{line}" for line in lines]
