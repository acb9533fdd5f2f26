"""Makes a run out of an entry and one row of its matrix."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.models import catalog
from trialyard.runner.metrics.direction import by_glob
from trialyard.search.objectives import NoDirection
from trialyard.search.source import added_parameters, resolve
from trialyard.spec.base import keys_of
from trialyard.spec.build import Builder
from trialyard.spec.launch import rounds
from trialyard.spec.load import with_space
from trialyard.spec.node import Node
from trialyard.spec.ranges import Range
from trialyard.spec.search import MODES, Objective, SearchSpec
from trialyard.spec.secrets import VARIABLE
from trialyard.spec.suite import Run, RunOptions
from trialyard.spec.task import Task, TaskOptions
from trialyard.suites.layers import EARLY_KEYS, by_name
from trialyard.suites.model import Entry
from trialyard.suites.placeholders import Scope
from trialyard.suites.sections import Sections, node_count

_OF_ANY_MODEL = {name for model in catalog.MODELS.values() for name in model.parameters}


@dataclass(frozen=True)
class Draft:
    """A run of which only the name has been worked out. A run that is not enabled is never built any further."""

    name: str
    entry: str
    channel: str | None
    written: Node  # the entry with its defaults
    own: Node  # and without
    row: dict[str, Node]
    scope: Scope


def build(draft: Draft, folder: Path, sections: Sections, notices: list[str]) -> tuple[Run, Entry]:
    """The run's `after`, `needs` and `wave` are left for `edges` to fill in."""
    scope, written = draft.scope, draft.written
    filled = scope.fill(written.without("command", *(key for key in EARLY_KEYS if key != "searchSpaceFile")))
    if command := written.get("command"):
        filled = filled.with_("command", command)
    if (skip := filled.get("skip")) and skip.value is False:  # `skip: false` would else be read as the reason "false"
        filled = filled.without("skip")
    filled = with_space(filled, folder)
    entry = Builder(folder).build(Entry, filled)
    scope.refuse_secrets(entry)
    row = _given({name: scope.fill(value) for name, value in draft.row.items()})
    common: dict[str, Any] = {"name": draft.name, "entry": draft.entry, "channel": draft.channel, "matrix": _plain(row)}
    if entry.skip:
        return Run(**common, params=_plain(row), skip=entry.skip), entry
    if entry.code_directory and not os.path.isdir(entry.code_directory):
        place, _ = filled.nearest(("codeDirectory",))
        raise place.error(f"there is no folder {entry.code_directory}. Paths are relative to the suite file.")
    search = _search(entry, filled, draft, notices)
    parameters = _given(by_name(filled.get("parameters")))
    tuned = search.space.names() | added_parameters(search) if search else set()
    for name in tuned & row.keys():
        raise row[name].error("the searchSpace has this name too. Remove one of them.")
    parameters = {name: value for name, value in parameters.items() if name not in tuned and name not in row}
    for node in parameters.values():
        if secret := VARIABLE.search(json.dumps(node.plain())):
            raise node.error(f"a parameter is stored and shown, so it cannot hold {secret[0]}. Use `env`, or --set.")
    if command:
        text, values = entry.command or "", scope.for_command(command, {*parameters, *tuned})
    else:
        parameters = _for_model(entry, filled, draft, parameters, row)
        text, values = _model_command(entry, filled, [*row, *parameters], search), {}
    task = Task(
        service=sections.name_for(written, entry, scope),
        command=text,
        values=values,
        env={name: value for name, value in entry.env.items() if isinstance(value, str)},
        **{key: getattr(entry, key) for key in TaskOptions.model_fields},
    )
    run = Run(**common, params=_written(row | parameters), task=task, search=search, repeats=entry.repeats)
    same = {key: getattr(entry, key) for key in (*RunOptions.model_fields, "min_effect")}
    nodes = node_count(sections.by_name[str(task.service)])
    if entry.launch and entry.launch.pattern and not rounds(entry.launch, text, nodes):  # nothing would start
        same["skip"] = f"its launch pattern needs more than {nodes} node{'s' * (nodes != 1)}"
    return run.model_copy(update={**same, "concurrency": entry.trial_concurrency}), entry


def _given(values: dict[str, Node]) -> dict[str, Node]:
    return {name: node for name, node in values.items() if node.value is not None}


def _plain(values: dict[str, Node]) -> dict[str, Any]:
    for node in values.values():
        try:
            json.dumps(node.plain(), allow_nan=False)
        except ValueError:
            raise node.error("is not a finite number. If it is text, put it in quotes.") from None
    return {name: node.plain() for name, node in values.items()}


def _written(values: dict[str, Node]) -> dict[str, Any]:
    return {name: values[name].written() for name in _plain(values)}


def _search(entry: Entry, filled: Node, draft: Draft, notices: list[str]) -> SearchSpec | None:
    if not entry.search_space:
        for key in keys_of(SearchSpec):
            if key != "repeats" and (node := draft.own.get(key)):
                hint = " For a direction, use `better`." if key == "objective" else ""
                raise node.error(f"this is for tuning, and the entry has no searchSpace. Remove it.{hint}")
        return None
    search = SearchSpec(**{name: getattr(entry, name) for name in SearchSpec.model_fields})
    search = search.model_copy(
        update={"objective": [_with_better(one, entry) for one in search.objective or [Objective()]]}
    )
    with filled.locating():
        try:
            search, said = resolve(search)
        except NoDirection as error:
            # An objective that the entry takes from its defaults has to be set there, or it would lose its metric.
            inherited = None if draft.own.get("objective") else filled.get("objective")
            raise error.at(inherited.key if inherited else ("entries", draft.entry, "objective")) from None
    notices += [f"{draft.entry}: {notice}" for notice in said]
    return search


def _with_better(objective: Objective, entry: Entry) -> Objective:
    """An entry's `better` states the direction of its objective too."""
    mode = objective.mode or MODES.get(by_glob(entry.better, objective.metric))
    return objective.model_copy(update={"mode": mode})


def _for_model(
    entry: Entry, filled: Node, draft: Draft, parameters: dict[str, Node], row: dict[str, Node]
) -> dict[str, Node]:
    """Checks the model's parameters. A default from further up is left out where it is only for other models."""
    name = str(entry.model)
    _check_model(name, {}, filled.nearest(("model",))[0])
    known, own = catalog.MODELS[name].parameters, by_name(draft.own.get("parameters"))
    kept = {key.replace("-", "_"): node for key, node in parameters.items()}
    kept = {key: node for key, node in kept.items() if key in known or key in own or key not in _OF_ANY_MODEL}
    given = kept | {key: node for key, node in row.items() if key in known}
    for key, node in given.items():
        _check_model(name, {key: node.value}, node)
    _check_model(name, _plain(given), filled.nearest(("parameters",))[0])
    return kept


def _model_command(entry: Entry, filled: Node, fixed: list[str], search: SearchSpec | None) -> str:
    name, tuned = str(entry.model), []
    for dimension in search.space.dimensions if search else ():
        domain = dimension.domain
        options = [] if isinstance(domain, Range) else list(domain.options)
        for option in options if dimension.name in catalog.MODELS[name].parameters else [None]:
            _check_model(name, {dimension.name: option}, filled.nearest(dimension.key)[0])
        tuned.append(dimension.name)
    flags = [f"--{key} {{{{{key}}}}}" for key in [*fixed, *tuned] if key in catalog.MODELS[name].parameters]
    return " ".join(["python -m trialyard.models", name, *flags])


def _check_model(name: str, given: dict[str, Any], place: Node) -> None:
    try:
        catalog.check(name, given)
    except ValueError as error:
        raise place.error(f"{error}.") from None
