"""Stores a study as an experiment."""

import math
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from trialyard.analysis import confirmation
from trialyard.analysis.ranking import top_ranking, update_shortlist
from trialyard.analysis.readings import Readings, label
from trialyard.compat.importing.races import last_race, tag_of
from trialyard.compat.importing.spaces import space_of
from trialyard.compat.importing.staging import Imported, NothingToImport, folder_for, new_store
from trialyard.compat.importing.study import Record, Study
from trialyard.errors import InputError, did_you_mean, listed, nearest
from trialyard.manager import preflight
from trialyard.manager.imported import FACT
from trialyard.manager.provenance import experiment_files
from trialyard.runner.secrets import secret_forms
from trialyard.runner.secrets.masking import Secrets
from trialyard.search.fitting import fitted, spellings
from trialyard.search.settings import key_of
from trialyard.spec.command import NO_COMMAND
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.lint import preview
from trialyard.spec.literals import as_text
from trialyard.spec.load import Loaded, load_data
from trialyard.spec.ranges import Range
from trialyard.spec.records import Cause, State, Trial
from trialyard.spec.secrets import MASK
from trialyard.spec.space import Choice, flatten
from trialyard.store.writer import Writer

PLACE = "imported"


def import_study(study: Study, experiment_id: str | None, like: Loaded | None) -> Imported:
    """With `like`, the settings are that file's. Raises InputError, having left nothing behind."""
    records = [replace(one, params=_masked(one.params), metrics=_masked(one.metrics)) for one in study.records]
    if not any(record.params for record in records):
        raise NothingToImport(f"{study.source} has no trial with parameters, so there is nothing to import.")
    spec = _like(like, study, records) if like else _inferred(study, records)
    name = id_for(study.name) if experiment_id is None else experiment_id
    imported = Imported(name, folder_for(name), study.source, len(records))
    if like:
        records = list(_in_shape(spec, records))
    with new_store(imported, FACT, {"source": study.source}) as store:
        race = last_race(spec, records)
        trials = [_add(store, spec, sequence, one, tag_of(one, race)) for sequence, one in enumerate(records)]
        times = [at for trial in trials for at in (trial.started, trial.ended) if at is not None] or [time.time()]
        conditional = _conditional(trials)
        store.set_facts(
            spec=spec.to_store(),
            created=min(times),
            ended=max(times),
            state="done" if len(trials) >= (spec.max_trial_number or math.inf) else "stopped",
            reason=f"imported from {study.source}",
            earlier=[],
            # Otherwise a resume would run these again, and the source may not even have all their parameters.
            cancelled=[trial.sequence for trial in trials if trial.state is State.CANCELLED],
            **{FACT: {"conditional": conditional}},
        )
        if race:
            store.set_facts(**{confirmation.FACT: asdict(race)})
        if like and like.origin:
            store.set_facts(**{experiment_files.FACT: experiment_files.remembered(like.origin)})
        update_shortlist(spec, store)
        imported.notes = [*_summary(store, spec, trials, conditional), *study.notes]
    return imported


def id_for(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip(".-")[:64] or "imported"


def _masked(values: Mapping[str, Any]) -> dict[str, Any]:
    """A tracker records all of a script's settings, and so also its tokens."""
    return {name: _masked_value(str(name), value) for name, value in values.items()}


def _masked_value(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return _masked(value)
    if isinstance(value, list | tuple):
        return type(value)(_masked_value(name, item) for item in value)
    if not isinstance(value, str):
        return value
    return MASK if secret_forms.is_secret(name.rpartition("/")[2], value) else Secrets().quoted(value)


def _inferred(study: Study, records: list[Record]) -> Spec:
    config = {
        "trialCommand": NO_COMMAND,
        "searchSpace": space_of([record.params for record in records], study.declared),
        "maxTrialNumber": len(records),
        "repeats": max(record.repeat if record.confirms is None else 0 for record in records) + 1,
        "metricConstraints": study.metric_constraints,
        "objective": [objective.to_json() for objective in study.objectives],
        "experimentName": study.name,
    }
    return preflight.resolved(load_data(config)).spec


def _like(like: Loaded, study: Study, records: list[Record]) -> Spec:
    space = like.spec.space
    names = {name for record in records for name in (*record.params, *flatten(record.params))}
    for dimension in space.dimensions:
        if dimension.parent is None and names.isdisjoint(spellings(space, dimension)):
            others = sorted(names - space.names())
            rename = shlex.quote(f"{nearest(dimension.name, others) or 'OLD'}={dimension.name}")
            raise InputError(
                f"--like: {study.source} has no parameter '{dimension.name}'.{did_you_mean(dimension.name, others)} "
                f"If it has another name there, add --rename {rename}"
            )
    # The file may well name this very import as its warm start.
    return like.spec.model_copy(update={"objective": study.objectives, "warm_start": []})


def _in_shape(spec: Spec, records: list[Record]) -> Iterator[Record]:
    """With the parameters as the file's space has them. If it has repeats, equal settings are such repeats."""
    seen: Counter[int] = Counter()
    for record in records:
        params = fitted(spec.space, record.params) or record.params
        yield replace(record, params=params, repeat=record.repeat or seen[key_of(params)] % spec.repeats)
        seen[key_of(params)] += 1


def _add(store: Writer, spec: Spec, sequence: int, record: Record, tag: dict[str, Any]) -> Trial:
    is_usable = record.id and re.fullmatch(r"[A-Za-z]\w{0,31}", record.id, re.ASCII) and not store.has_trial(record.id)
    trial = Trial(
        record.id if record.id and is_usable else store.new_trial_id(),
        sequence,
        record.params,
        record.state,
        record.reason and Secrets().quoted(record.reason),
        service=spec.services[0].name,
        attempts=1,
        started=record.started,
        ended=record.ended,
        repeat=record.repeat,
        tag=tag,
        excluded=record.excluded,
    )
    store.add_trial(trial)
    readings = Readings()
    for step, values in [*record.curve, (None, record.metrics)]:
        store.add_measurements(trial, 0, 0, step, values, record.ended or 0)
        for name, value in values.items():
            readings.add(0, 0, step, name, value)
    trial = replace(trial, metrics=readings.metrics())
    if record.state is State.SUCCEEDED or record.has_value:
        trial = replace(trial, values=readings.values(spec.objective))
    if record.state is State.SUCCEEDED and not trial.values:
        trial = replace(trial, state=State.FAILED, reason=_why_no_value(spec, readings), cause=Cause.NO_VALUE)
    store.update_trial(trial)
    store.save_attempt(Attempt(sequence, trial.id, 1, PLACE, PLACE, trial.started, trial.ended, trial.state))
    return trial


def _why_no_value(spec: Spec, readings: Readings) -> str:
    objective = next(one for one in spec.objective if not readings.values([one]))
    value = readings.value(objective)
    if value is None:
        return f"has no {objective.metric}"
    return f"has {objective.metric} = {label(value):.60}, which is not a finite number"


def _conditional(trials: list[Trial]) -> list[str]:
    """The parameters that only some of the results have. A trial that failed may just not have got to them."""
    results = [flatten(trial.params) for trial in trials if trial.values]
    counts = Counter(name for params in results for name in params)
    return [name for name, count in counts.items() if count < len(results)]


def _summary(store: Writer, spec: Spec, trials: list[Trial], conditional: list[str]) -> Iterator[str]:
    """What decides the result, so that the user can check it at a glance."""
    yield f"States: {', '.join(f'{count} {state}' for state, count in store.counts().most_common())}."
    yield f"Objective: {', '.join(f'{goal.mode} {goal.metric}' for goal in spec.objective)}."
    if spec.metric_constraints:
        yield f"Metric constraints: {'; '.join(spec.metric_constraints)}."
    for dimension in spec.space.dimensions:
        remark = " (conditional)" if dimension.name in conditional else ""
        yield f"Parameter {dimension.name}: {_described(dimension.domain)}{remark}"
    yield f"Metrics: {listed(list(dict.fromkeys(name for trial in trials for name in trial.metrics)), 12) or 'none'}."
    results = [trial for trial in trials if trial.values]
    if outside := [str(one.sequence) for one in results if fitted(spec.space, one.params, conditional) is None]:
        yield f"Outside the search space, so they rank but teach the tuner nothing: trial {listed(outside)}."
    winners = top_ranking(spec, store).winners()
    if len(spec.objective) > 1 and winners:
        yield f"Pareto front: trial {listed([str(trial.sequence) for trial in winners])}."
    elif winners:
        yield f"Best: trial {winners[0].sequence}, with {spec.objective[0].metric} = {winners[0].value:.6g}."


def _described(domain: Range | Choice) -> str:
    if isinstance(domain, Choice):
        return listed([f"{as_text(option):.40}" for option in domain.options])
    if domain.size is None and domain.mean is None:
        return f"{domain.low:.6g} to {domain.high:.6g}{', log scale' if domain.log else ''}"
    return preview(domain)
