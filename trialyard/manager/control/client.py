"""Acts on an experiment from outside: through its manager if one lives, or else under its lock."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trialyard.analysis.confirmation import plan_in
from trialyard.errors import InputError, TrialyardError, explain
from trialyard.manager.control import additions, edits
from trialyard.manager.progress import Watcher
from trialyard.manager.provenance import experiment_files
from trialyard.manager.session import services_named, wind_up
from trialyard.manager.tracking import process as tracking
from trialyard.manager.tuning import confirming
from trialyard.search.confirming.plan import Wish
from trialyard.spec.records import State
from trialyard.store import copies, home, lock, requests, soundness
from trialyard.store.lock import Busy, Lock
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of, stored
from trialyard.store.writer import Writer

STOPPED = "stopped by `trialyard stop`"
_UPDATED = "Updated. The experiment is not running; to go on: trialyard resume "


def stop(folder: Path, watcher: Watcher, settings: Sequence[str] = ()) -> str:
    """Returns when nothing of the experiment runs any more. `settings` may give a secret again."""
    was_running = False
    while True:
        try:
            with Lock(folder), Writer(folder) as store:
                ended = _wind_up(store, watcher, settings, STOPPED)
                text = f"Stopped {store.id}." if ended or was_running else f"{store.id} is not running."
            if ended:
                update_mlflow(folder, watcher)
            return text
        except Busy:
            was_running = True
            if requests.ask(folder, {"type": "stop", "reason": STOPPED}):
                while lock.is_held(folder):
                    time.sleep(0.02)


def cleanup(folder: Path, watcher: Watcher, settings: Sequence[str] = ()) -> int:
    """Releases what a dead manager left, and returns how many leases that was. Raises Busy if it lives."""
    with Lock(folder), Writer(folder) as store:
        count = len(store.leases())
        _wind_up(store, watcher, settings, "stopped by `trialyard cleanup`")
        return count


def delete(folder: Path, watcher: Watcher, settings: Sequence[str] = (), force: bool = False) -> None:
    """The store is the only record of the leases, so without `force` it stays until they are released."""
    with Lock(folder, checked=not force):
        try:
            soundness.check(folder)
            with Writer(folder) as store:
                _wind_up(store, watcher, settings, "deleted", collect=False)
                _purge(store, watcher, settings)
        except TrialyardError as error:
            if not force:
                kind = InputError if isinstance(error, InputError) else TrialyardError
                fix = f"To delete it all the same: trialyard delete {folder.name} --force"
                raise kind(f"{error}\nNothing was deleted. {fix}") from None
            watcher.notice(str(error))
    home.remove(folder)  # The lock is closed first, or a network file system would keep its file and the folder.


def update(folder: Path, settings: Sequence[str], reload: bool = False) -> str:
    """With `reload`, what has changed in the experiment's files is taken over too."""

    def request() -> dict[str, Any]:
        with Reader(folder) as store:
            loaded, facts, _ = experiment_files.changed_spec(store, settings, reload)
            return {"type": "update", "values": edits.live_values(store, loaded.spec), **facts}

    def act(store: Writer) -> str:
        loaded, facts, _ = experiment_files.changed_spec(store, settings, reload)
        edits.save_spec(store, loaded.spec)
        store.set_facts(**facts)
        return _UPDATED + store.id

    return _ask_or_act(folder, request, act)


def change(folder: Path, values: Mapping[str, Any]) -> str:
    """Like `update`, with top-level keys as data, such as {"trialConcurrency": 4}. Each is replaced whole."""
    edits.check_live(values)
    for key, value in values.items():  # they may come from a web client, which must not read our files or variables
        if not isinstance(value, Mapping) if key == "searchSpace" else "${" in str(value):
            raise InputError("give the value itself, not a file or a variable.", (key,))

    def act(store: Writer) -> str:
        edits.update_live(store, values)
        return _UPDATED + store.id

    return _ask_or_act(folder, lambda: {"type": "update", "values": dict(values)}, act)


def add(folder: Path, params: Mapping[str, Any], anywhere: bool = False) -> int:
    """A trial of the user's own, which starts next. Returns its sequence number.

    A parameter that is left out takes its median or its first option. With `anywhere`, they are taken as they are.
    """

    def act(store: Writer) -> str:
        store.add_trial(trial := additions.own_trial(store, params, anywhere))
        return str(trial.sequence)

    return int(_ask_or_act(folder, lambda: {"type": "add", "params": params, "anywhere": anywhere}, act))


def import_results(folder: Path, results: Sequence[tuple[Mapping[str, Any], Any]]) -> str:
    """Pairs of parameters and a value for the tuner to learn from. A value is a number, or metrics by name."""
    rows = [{"params": params, "value": value} for params, value in results]
    request = {"type": "import", "rows": rows}
    return _ask_or_act(folder, lambda: request, lambda store: additions.import_results(store, rows))


def cancel(folder: Path, trials: Sequence[str]) -> str:
    """Ends trials for good: only `retry` runs them again."""
    request = {"type": "cancel", "trials": list(trials)}
    return _ask_or_act(folder, lambda: request, lambda store: edits.cancel_unmanaged(store, trials))


def exclude(folder: Path, trials: Sequence[str], excluded: bool = True) -> str:
    request = {"type": "exclude", "trials": list(trials), "excluded": excluded}
    return _ask_or_act(folder, lambda: request, lambda store: edits.exclude(store, trials, excluded))


def update_mlflow(folder: Path, watcher: Watcher) -> None:
    """Sends a change that was made without a manager. A manager that lives sends it by itself."""
    with Reader(folder) as store:
        spec = spec_of(store) if store.fact("spec").get("mlflow") else None
    if spec and not lock.is_held(folder):
        tracking.catch_up(spec, folder, watcher.notice)


def retry_live(folder: Path, trials: Sequence[str]) -> str | None:
    """None if no manager lives to do it."""
    return _ask_or_act(folder, lambda: {"type": "retry", "trials": list(trials)}, lambda store: "") or None


def confirm_live(folder: Path, wish: Wish, settings: Sequence[str] = (), reload: bool = False) -> str | None:
    """Has a running manager race the leaders, ahead of its search. None if no manager lives to do it."""
    if (settings or reload) and lock.is_held(folder):
        update(folder, settings, reload)

    def request() -> dict[str, Any]:
        with Reader(folder) as store:  # Choosing the candidates takes too long for the manager's loop.
            return {"type": "confirm", "plan": asdict(confirming.plan_for(store, spec_of(store), wish))}

    return _ask_or_act(folder, request, lambda store: "") or None


def wait_for_race(folder: Path) -> None:
    """Returns when the race has ended, or its manager has."""
    while lock.is_held(folder):
        with Reader(folder) as store:
            if not ((plan := plan_in(store)) and plan.is_open):
                return
        time.sleep(0.25)


def _ask_or_act(folder: Path, request: Callable[[], dict[str, Any]], act: Callable[[Writer], str]) -> str:
    while True:
        try:
            with Lock(folder), Writer(folder) as store:
                text = act(store)
                store.commit()
                return text
        except Busy:
            reply = requests.ask(folder, request())
        if reply and "error" in reply:
            raise (InputError if reply["code"] == InputError.exit_code else TrialyardError)(reply["error"])
        if reply:
            return str(reply["text"])


def _wind_up(store: Writer, watcher: Watcher, settings: Sequence[str], reason: str, collect: bool = True) -> bool:
    """False if there was nothing to do."""
    copies.claim(store)
    if not (store.leases() or store.trials(State.WAITING, State.RUNNING) or store.fact("state") == "running"):
        return False
    if left := wind_up(store, watcher, settings, reason, collect).left_behind:
        raise TrialyardError(left_behind_message(store.id, left))
    return True


def left_behind_message(experiment_id: str, left: Sequence[str]) -> str:
    lines = "".join(f"\n  {line}" for line in left)
    return f"These leases could not be released:{lines}\nTo try again: trialyard cleanup {experiment_id}"


def _purge(store: Reader, watcher: Watcher, settings: Sequence[str]) -> None:
    places = {(lease.service, lease.place): lease for lease in store.leases(released=True)}
    if not places:  # its spec may then be one that cannot run here, as after an import
        return
    for service in services_named({name for name, _ in places}, stored(store, settings).spec, store, watcher.notice):
        with contextlib.closing(service):
            for lease in [lease for lease in places.values() if lease.service == service.name]:
                try:
                    service.purge(lease)
                except (OSError, TrialyardError) as error:
                    raise TrialyardError(f"The experiment's files on {lease.label} remain: {explain(error)}") from None
