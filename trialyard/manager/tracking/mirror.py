"""Makes MLflow's runs say what the store says: a parent run for the experiment, and a child for each ended trial.

Nothing records what was sent but the runs themselves, which are found by their tags. A child is created as RUNNING and
gets its status last. So after a crash at any moment, a trial has no run, or an unfinished one, or a whole one.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.manager.tracking import runs
from trialyard.manager.tracking.runs import ATTEMPT_TAG, OWN_TAGS, PARENT_TAG, RUNNING, STATE_TAG, TRIAL_TAG, Content
from trialyard.manager.tracking.server import Run, Server, ServerError
from trialyard.spec.experiment import Spec
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

DEFAULT_EXPERIMENT = "trialyard"
REPLACED = "replaced"
PARENT_EVERY_S = 3.0


@dataclass
class Found:
    """What the server had when it was last asked, with what has been sent since."""

    experiment: str
    parent: Run
    children: dict[str, list[Run]]  # by the trial's id


class Mirror:
    """The store is never open during a request, so a slow server cannot hold up its writer."""

    def __init__(self, folder: Path, server: Server, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._server = server
        self._say = say
        with Reader(folder) as store:
            self._spec: Spec = spec_of(store)
        assert self._spec.mlflow
        self._experiment_name = self._spec.mlflow.experiment or self._spec.experiment_name or DEFAULT_EXPERIMENT
        self._found: Found | None = None
        self._sent: set[tuple[Any, ...]] = set()  # the `Reader.endings` that the server is known to show
        self._refused: set[int] = set()
        self._has_failed = False
        self._has_said_link = False

    def update(self, is_last: bool) -> bool:
        """Sends what is missing or has changed. Returns False if a trial was refused, and raises ServerError."""
        try:
            # A request that timed out may have created a run since the last search, so the end has another.
            if self._found is None or (is_last and self._has_failed):
                self._found = self._search()
                self._sent.clear()
            while True:
                self._write(self._found.parent, self._parent_content())
                if self._update_children(self._found):
                    return not self._refused
        except ServerError as error:
            self._found, self._has_failed = None, True
            if error.kind == "request":
                self._check_experiment()
            raise

    def _check_experiment(self) -> None:
        """Raises an error that says so if the experiment has been deleted, which makes every request a bad one."""
        self._server.experiment(self._experiment_name)

    def _search(self) -> Found:
        experiment = self._server.experiment(self._experiment_name)
        content = self._parent_content()
        uid = content.tags[runs.UID_TAG]
        parents = [run for run in self._server.runs(experiment, runs.UID_TAG, uid) if not run.is_deleted]
        # A parent gets its state before it gets a child. One without is left from a request that was cut short.
        parents.sort(key=lambda run: (STATE_TAG not in run.tags, run.id))
        for spare in parents[1:]:
            if STATE_TAG not in spare.tags:
                self._discard(spare)
        if not parents:
            parents = [self._server.create(experiment, content.name, content.started_ms, {runs.UID_TAG: uid})]
        children = defaultdict(list)
        for run in self._server.runs(experiment, PARENT_TAG, parents[0].id):
            children[run.tags.get(TRIAL_TAG, "")].append(run)
        if not self._has_said_link and (link := self._server.link(experiment, parents[0])):
            self._has_said_link = True
            self._say(f"MLflow: {link}")
        return Found(experiment, parents[0], children)

    def _parent_content(self) -> Content:
        with Reader(self._folder) as store:
            return runs.of_experiment(store, self._spec, time.time())

    def _update_children(self, found: Found) -> bool:
        """Returns False if it broke off, so that the parent stays current while many trials are sent."""
        with Reader(self._folder) as store:
            self._spec = spec_of(store)
            endings = store.endings()
        self._sent.intersection_update(endings)
        break_at = time.monotonic() + PARENT_EVERY_S
        for ending in endings:
            if ending in self._sent:
                continue
            sequence = ending[0]
            try:
                self._update_child(found, sequence)
                self._refused.discard(sequence)
            except ServerError as error:
                if error.kind != "request":
                    raise
                self._pass_over(sequence, error)
            self._sent.add(ending)
            if time.monotonic() > break_at:
                return False
        return True

    def _pass_over(self, sequence: int, error: ServerError) -> None:
        """A trial that the server will not take must not hold up the others."""
        self._check_experiment()
        if not self._refused:
            self._say(f"Trial {sequence} is not mirrored. {error}")
        self._refused.add(sequence)

    def _update_child(self, found: Found, sequence: int) -> None:
        with Reader(self._folder) as store:
            (trial,) = store.numbered([sequence])
            if trial.state.is_open:  # It is being retried, and will end again.
                return
            content = runs.of_trial(store, trial)
            known = found.children[trial.id]
            run = _run_of_attempt(known, content.tags[ATTEMPT_TAG])
            if run is None or run.status == RUNNING:
                content = runs.with_results(content, store, self._spec, trial)
        # MLflow cannot forget a curve, so a later attempt gets a new run in place of the earlier one's.
        for other in known:
            if other is not run:
                self._discard(other)
        if run is None:
            identity = {name: content.tags[name] for name in (TRIAL_TAG, ATTEMPT_TAG)} | {PARENT_TAG: found.parent.id}
            run = self._server.create(found.experiment, content.name, content.started_ms, identity)
            known.append(run)
        if not run.is_deleted:  # What the user has deleted in MLflow stays deleted.
            self._write(run, content)

    def _write(self, run: Run, content: Content) -> None:
        """Makes no request if the run is as it should be."""
        for name in run.tags.keys() - content.tags.keys():
            self._server.remove_tag(run, name)
        own_tags = {name: text for name, text in content.tags.items() if name.startswith(OWN_TAGS)}
        if run.tags != own_tags or run.status != content.status:
            self._server.log(run, content.tags, content.params, content.points)
        if run.status != content.status:
            self._server.set_status(run, content.status, content.ended_ms)

    def _discard(self, run: Run) -> None:
        if run.is_deleted or run.tags.get(STATE_TAG) == REPLACED:
            return
        try:
            self._server.delete(run)
        except ServerError as error:
            if error.kind != "login":
                raise
            # A shared server may let its users write, but not delete.
            self._server.log(run, {STATE_TAG: REPLACED}, {}, [])
            self._server.set_status(run, "KILLED", round(time.time() * 1000))


def _run_of_attempt(known: list[Run], attempt: str) -> Run | None:
    """If a request that was cut short has left two, this is the one that is furthest along."""
    own = [run for run in known if run.tags.get(ATTEMPT_TAG) == attempt and run.tags.get(STATE_TAG) != REPLACED]
    return min(own, key=lambda run: (run.is_deleted, run.status == RUNNING, run.id), default=None)
