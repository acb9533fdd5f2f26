"""list, status, trials and best: they read the store, whether or not a manager runs."""

import shlex
import sys
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from trialyard.analysis import json_export, means, versions
from trialyard.analysis.comparison import duration
from trialyard.analysis.export import record, timestamp
from trialyard.analysis.outputs import describe_output
from trialyard.analysis.ranking import best_in, best_of, settings_by_trial, top_ranking
from trialyard.analysis.readings import valued_attempt, with_curves
from trialyard.analysis.sample import sample_in
from trialyard.analysis.usage import Usage, usage_in
from trialyard.cli import options, runner_up, text
from trialyard.errors import TrialyardError
from trialyard.runner import layout
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import CodeVersion
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import run_id
from trialyard.spec.values import format_duration
from trialyard.store import home, lock
from trialyard.store.reader import Reader
from trialyard.store.scanner import Scanner
from trialyard.store.specs import spec_of


def list_experiments(given: options.Json) -> None:
    found: list[tuple[dict[str, Any], Trial | None]] = []
    for folder in home.experiments():
        try:
            with Reader(folder) as store:
                overview, top = _overview(store)
            found.append((overview | {"id": folder.name}, top))
        except TrialyardError as error:
            text.say(f"Left out {folder.name}: {error}")
    found.sort(key=lambda pair: pair[0]["created"])
    if given.json:
        text.print_json([overview for overview, _ in found])
    elif not found:
        text.say(f"No experiments in {home.home()}. Start one with: trialyard run FILE")
    else:
        cells = (
            [row["id"], row["name"], row["state"], row["trials"], top and means.described(top), _local(row["created"])]
            for row, top in found
        )
        print(text.table(["id", "name", "state", "trials", "best", "created"], cells))


def status(given: options.Show) -> None:
    with Reader(home.find(given.id)) as store:
        spec = spec_of(store)
        overview, top = _overview(store)
        waits = Counter(str(trial.reason) for trial in store.trials(State.WAITING))
        failed = store.first_trial(State.FAILED)
        leases = store.leases()
        counts, usage = store.counts(), usage_in(store)
        runs = _runs(store) if spec.is_suite else None
    overview |= {"runs": runs} if runs else {}
    overview |= {
        "usage": usage and usage.to_json(),
        "waiting": [{"reason": reason, "trials": count} for reason, count in waits.items()],
        "firstError": failed.reason if failed else None,
        "leases": [
            {"id": x.id, "service": x.service, "place": x.place, "state": x.state, "link": x.link} for x in leases
        ],
    }
    if given.json:
        text.print_json(overview)
        return
    state, reason = overview["state"], overview["reason"]
    if state == "running":
        reason = lock.holder(Path(overview["folder"]))
    elif state == "interrupted":
        reason = f"its manager died; trials may still run. Use `trialyard resume {given.id}`, or `stop`"
    limit = f" of {format_duration(spec.max_experiment_duration)}" if spec.max_experiment_duration else ""
    and_race = f", and {overview['confirming']} runs of confirm" if overview["confirming"] else ""
    lines = [
        ("experiment", " ".join(filter(None, [overview["id"], overview["name"]]))),
        ("state", f"{state}: {reason}"),
        _purpose(spec, overview.get("suite")),
        ("trials", f"{text.tally(counts)} (budget: {spec.max_trial_number or 'none'}{and_race})"),
        *_time_lines(format_duration(overview["activeSeconds"]) + limit, usage or Usage()),
        *([("best", f"trial {top.sequence}, {means.described(top)}")] if top else []),
        *(("waiting", f"{count}: {why}") for why, count in waits.most_common(5)),
        *([("first error", f"trial {failed.sequence}: {failed.reason}")] if failed else []),
        *(("lease", f"{lease.label} ({lease.state}) {lease.link or ''}".rstrip()) for lease in leases),
        ("folder", overview["folder"]),
    ]
    print(text.inert("\n".join(f"{name:<12}{value}" for name, value in lines)))
    if runs:
        from trialyard.cli import suite_report

        print(f"\n{suite_report.table(runs)}")


def _time_lines(elapsed: str, usage: Usage) -> list[tuple[str, str]]:
    lines = [
        ("time", ", ".join(filter(None, [elapsed, usage.left()]))),
        ("used", usage.used()),
        ("saved", usage.saved()),
    ]
    return [(name, value) for name, value in lines if value]


def _runs(store: Reader) -> list[dict[str, Any]]:
    from trialyard.cli import suite_report

    return suite_report.rows(suite_report.run_states_of(store))


def _purpose(spec: Spec, suite: dict[str, Any] | None) -> tuple[str, str]:
    if suite is None:
        return "goal", f"{text.goal(spec)} with {spec.tuner.name}, {spec.trial_concurrency} at a time"
    marks = [mark for mark in ("backfill", "production") if suite[mark]]
    return "suite", ", ".join(filter(None, [suite["name"], suite["channel"], f"for {suite['date']}", *marks]))


def trials(given: options.Show) -> None:
    if given.json:
        sys.stdout.writelines(json_export.as_json(home.find(given.id)))
        return
    with Scanner(home.find(given.id)) as store:
        links, in_suite = store.links(), store.fact("suite") is not None
        settings = settings_by_trial(spec_of(store), store)
        rows = (
            [
                t.sequence,
                t.id,
                *([run_id(t.tag["run"], t.tag["channel"])] if in_suite else []),
                t.state,
                t.value,
                *([_mean(t, settings.get(t.sequence))] if settings else []),
                duration(t),
                t.service,
                text.parameters(t.params),
                record(t)["reason"] or "",
                *([links.get(t.sequence)] if links else []),
            ]
            for t in store.trials()
        )
        header = ["trial", "id", *["run"] * in_suite, "state", "value", *["mean"] * bool(settings)]
        print(text.table([*header, "seconds", "service", "parameters", "reason", *["link"] * bool(links)], rows))


def _mean(trial: Trial, leader: Trial | None) -> str | None:
    if leader is None:
        return None
    return means.described(leader) if leader.sequence == trial.sequence else f"as trial {leader.sequence}"


def best(given: options.Show) -> None:
    from trialyard.analysis.importance import importance
    from trialyard.analysis.next_steps.facts import next_steps
    from trialyard.cli.next_steps import described

    with Reader(home.find(given.id)) as store:
        spec = spec_of(store)
        if spec.is_suite:
            _best_of_each(store, given)
            return
        ranking = top_ranking(spec, store)
        top = ranking.best()
        if top is None:
            raise TrialyardError(f"No trial of {store.id} has a result. See: trialyard status {given.id}")
        curves = with_curves(store, top).intermediate
        output = store.folder / layout.output(top.id)
        front = ranking.winners() if len(spec.objective) > 1 else []
        passed_over = runner_up.explained(store, ranking, given.id)
        shares = importance(spec, sample_in(spec, store))
        attempt, by_version = valued_attempt(store, top), versions.best_of_each(spec, store)
        about_files, steps = describe_output(store, spec, top), next_steps(store, spec, top, ranking)
    name = shlex.quote(given.id)
    if given.json:
        more: dict[str, Any] = {"output": str(output) if output.is_dir() else None}
        more["importance"] = {parameter: one.share for parameter, one in shares.items()}
        more["importanceRanges"] = {
            parameter: {"low": one.low, "high": one.high, "sure": one.is_sure} for parameter, one in shares.items()
        }
        more |= {"code": _code(attempt.code if attempt else None), "versions": list(map(_version_record, by_version))}
        more |= steps.to_json(name)
        text.print_json(record(replace(top, intermediate=curves)) | more | {"front": list(map(record, front))})
        return
    print(text.front_table(spec, front) if front else text.best_trial(spec, top))
    if not front:
        print(about_files)
    if by_version:
        print(text.versions_table(spec, by_version))
    if passed_over:
        print(passed_over)
    if shares:
        print(f"\nImportance for '{spec.objective[0].metric}':")
        rows = [[key, f"{one.share:4.0%}", "#" * round(30 * one.share), one.doubt] for key, one in shares.items()]
        print(text.table(["parameter", "share", "", ""], rows))
    if advice := described(spec, top, steps, name):
        print(advice)


def _code(version: CodeVersion | None) -> dict[str, Any] | None:
    return version._asdict() if version else None


def _version_record(one: versions.VersionBest) -> dict[str, Any]:
    return {"code": _code(one.version), "trials": one.trials, "best": record(one.best)}


def _best_of_each(store: Reader, given: options.Show) -> None:
    """Of a suite's tuned runs."""
    from trialyard.analysis.next_steps.facts import next_steps
    from trialyard.cli import suite_report
    from trialyard.cli.next_steps import described

    run_states = suite_report.run_states_of(store)
    searches = {run.id: run.search for run in run_states.spec.runs if run.search}
    found = [(name, s, top) for name, s in searches.items() if (top := best_of(s, run_states.trials[name].values()))]
    if not found:
        raise TrialyardError(f"No tuned run of {store.id} has a result. See: trialyard status {given.id}")
    steps = {name: next_steps(store, run_states.spec, top) for name, _, top in found}
    if given.json:
        text.print_json({name: record(top) | steps[name].to_json(given.id) for name, _, top in found})
    else:
        parts = (
            f"{name}\n{text.best_trial(s, top)}{described(s, top, steps[name], given.id)}" for name, s, top in found
        )
        print("\n\n".join(parts))


def _overview(store: Reader) -> tuple[dict[str, Any], Trial | None]:
    """Also returns the best trial."""
    spec, state, counts = spec_of(store), store.state(), store.counts()
    top = best_in(spec, store)
    overview = {
        "id": store.id,
        "name": spec.experiment_name,
        "state": state,
        "reason": store.fact("reason"),
        "objective": [objective.to_json() for objective in spec.objective],
        "services": [section.name for section in spec.services],
        "trialConcurrency": spec.trial_concurrency,
        "maxTrialNumber": spec.max_trial_number,
        "trials": counts.total(),
        "confirming": len(store.confirming_runs()),
        "counts": Counter({state.value: count for state, count in counts.items()}),
        "best": record(top) if top else None,
        "activeSeconds": round(store.fact("activeSeconds", 0), 3),
        "created": timestamp(store.fact("created")),
        "ended": timestamp(store.fact("ended")),
        "folder": str(store.folder.resolve()),
        **({"suite": store.fact("suite")} if spec.is_suite else {}),
    }
    return overview, top


def _local(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M")
