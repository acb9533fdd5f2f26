"""Holds what an experiment has stored against what its trials wrote down themselves."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from trialyard.store.reader import Reader


@dataclass
class Harm:
    """What the faults did, and so the only excuses for running a trial again."""

    killed_trials: set = field(default_factory=set)  # by token
    killed_runners: dict = field(default_factory=dict)  # by mark, the attempts whose end it had written whole


class Journal:
    """One entry for each process that ran as a trial, by its token."""

    def __init__(self, stage):
        self._path = stage / "journal"
        self._path.touch()
        self._offset = 0
        self._runs = {}

    def runs(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                facts = json.loads(line)
                self._runs.setdefault(facts["token"], {}).update(facts)
        return list(self._runs.values())


def problems(yard, runs, harm):
    """Each is a line that starts with its kind: lost, doubled, mispaired or orphan."""
    found = [f"orphan: process {pid}" for pid in yard.survivors() + yard.runners()]
    found += [f"orphan: lease {lease.id}" for lease in yard.leases()]
    starts = Counter(run["attempt"] for run in runs)
    found += [f"doubled: attempt {name} ran {count} times" for name, count in starts.items() if count > 1]
    by_trial = defaultdict(list)
    for run in runs:
        by_trial[run["attempt"].partition(".")[0]].append(run)
    with Reader(yard.folder) as store:
        for trial in yard.trials():
            # The export shows one value for each step, so only the rows can show a repeat.
            rows = [(row.step, row.value) for row in store.measurements(trial["sequence"], trial["attempts"])]
            found += _of_trial(trial, rows, by_trial.pop(trial["id"], []), harm)
    return found + [f"lost: trial {name} ran, and is not stored" for name in by_trial]


def _of_trial(trial, rows, runs, harm):
    counted = f"{trial['id']}.{trial['attempts']}"
    for run in runs:
        if run["params"] != trial["params"]:
            yield f"mispaired: {run['attempt']} got {run['params']}, and {trial['params']} is stored"
        if run["attempt"] != counted and not _excused(run, harm):
            yield f"lost: {run['attempt']} was run again, though no fault had reached it"
    last = next((run for run in runs if run["attempt"] == counted), {})
    if trial["state"] != "succeeded" or "final" not in last:
        yield f"lost: {counted} is {trial['state']} ({trial['reason']}), and wrote down {last}"
        return
    reported = Counter([*enumerate(last["curve"]), (None, last["final"])])
    stored = Counter(rows)
    yield from (f"lost: {counted} reported {report}" for report in reported - stored)
    for report in stored - reported:
        yield f"{'doubled' if report in reported else 'mispaired'}: {counted} has {report} stored"
    curve = [{"step": step, "default": value} for step, value in enumerate(last["curve"])]
    if stored == reported and (trial["value"], trial["intermediate"]) != (last["final"], curve):
        yield f"mispaired: {counted} is exported as {trial['value']} and {trial['intermediate']}"


def _excused(run, harm):
    ended = harm.killed_runners.get(run["runner"])
    return run["token"] in harm.killed_trials or (ended is not None and run["attempt"] not in ended)
