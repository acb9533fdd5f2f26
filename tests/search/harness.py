"""Drives a source as the manager does, with the trials in a list."""

import dataclasses
import json
import math

from trialyard.analysis.ranking import ranking_of
from trialyard.search.source import Source, added_parameters, resolve
from trialyard.spec.records import Done, Proposal, State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import flatten


def of(kind, *value):
    return {"_type": kind, "_value": list(value)}


def unit_cube(dimensions):
    return {f"x{i}": of("uniform", 0, 1) for i in range(dimensions)}


def distance(params, tip=0.8):
    return math.sqrt(sum((value - tip) ** 2 for name, value in params.items() if name.startswith("x")))


def anything(params):
    """Some loss for any space."""
    numbers = (x if isinstance(x, int | float) else len(str(x)) for x in flatten(params).values())
    return sum(math.sin(x) for x in numbers)


def spec_of(space, tuner="Random", args=None, mode="minimize", **fields):
    given = {"objective": [{"mode": mode}], "seed": 0, "tuner": {"name": tuner, "classArgs": args or {}}}
    return resolve(SearchSpec.model_validate({"searchSpace": space} | given | fields))[0]


def ended(sequence, params, *values, **fields):
    return Trial(f"t{sequence}", sequence, params, **{"state": State.SUCCEEDED, "values": values} | fields)


class Run:
    def __init__(self, spec, trials=(), **known):
        self.spec = spec
        self.source = Source(spec, checkpoints="/checkpoints", **known)
        self.trials = list(trials)
        self.answer = None
        for trial in self.trials:
            self.source.observe(trial)

    def start(self):
        """The new trial; or None, with the Wait or Done in `answer`."""
        self.answer = answer = self.source.suggest()
        if not isinstance(answer, Proposal):
            return None
        params, tag = json.loads(json.dumps([answer.params, answer.tag], allow_nan=False))  # as stored
        number = len(self.trials)
        self.trials.append(Trial(f"t{number}", number, params, State.RUNNING, repeat=answer.repeat, tag=tag))
        self.source.observe(self.trials[-1])
        return self.trials[-1]

    def change(self, trial, **fields):
        self.trials[trial.sequence] = dataclasses.replace(self.trials[trial.sequence], **fields)
        self.source.observe(self.trials[trial.sequence])

    def end(self, trial, result):
        """`result` is None for a failure, a value, a tuple of them, or metrics that hold "default"."""
        metrics = result if isinstance(result, dict) else {}
        values = result if isinstance(result, tuple | None) else (metrics.get("default", result),)
        self.change(trial, state=State.SUCCEEDED if values else State.FAILED, values=values, metrics=metrics)

    def go(self, count, function=anything, at_once=1):
        """Runs until there are `count` trials or the source is done. The oldest open trial ends first."""
        while True:
            running = [trial for trial in self.trials if trial.state.is_open]
            if len(self.trials) < count and len(running) < at_once and self.start():
                continue
            if not running:
                assert len(self.trials) >= count or isinstance(self.answer, Done), "it waits for nothing"
                return self
            self.end(running[0], function(running[0].params))

    def settings(self):
        """Each trial's parameters without those that the tuner adds."""
        added = added_parameters(self.spec)
        return [{k: v for k, v in trial.params.items() if k not in added} for trial in self.trials]

    def best(self):
        return min(trial.value for trial in self.trials if trial.values)


def ranked(spec, trials):
    ranking = ranking_of(spec, trials)
    return ranking.trials(ranking.ranked)


def pareto_front(spec, trials):
    ranking = ranking_of(spec, trials)
    return ranking.trials(ranking.front())
