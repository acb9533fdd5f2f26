"""stop, update, trial kill, experiment import and experiment delete."""

import contextlib
import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from trialyard.compat import rest_client, servers
from trialyard.compat.nnictl import finding
from trialyard.compat.rest import actions
from trialyard.errors import InputError, TrialyardError
from trialyard.manager import preflight
from trialyard.manager.control import client
from trialyard.spec import document
from trialyard.spec.load import load_data
from trialyard.store import home
from trialyard.store.reader import Reader
from trialyard.store.specs import stored
from trialyard.web.server import registry

# For each `update` command, NNI's word for it in the message and in the REST API.
_UPDATES = {
    "searchspace": ("searchSpace", "SEARCH_SPACE"),
    "concurrency": ("concurrency", "TRIAL_CONCURRENCY"),
    "duration": ("duration", "MAX_EXEC_DURATION"),
    "trialnum": ("trialnum", "MAX_TRIAL_NUM"),
}


def stop(given: Namespace) -> Iterator[str]:
    """With nothing to stop it succeeds, as scripts call it to be sure."""
    folders, problems = _to_stop(given), []
    if not folders:
        yield f"INFO:  There is no {'such ' if given.id or given.port else ''}experiment running..."
    for folder in folders:
        yield f"INFO:  Stopping experiment {folder.name}"
        try:
            servers.stop(folder, given.watcher)
        except TrialyardError as error:  # one that fails must not leave the others running
            problems.append(f"{folder.name}: {error}")
        else:
            yield "INFO:  Stop experiment success."
    if problems:
        raise TrialyardError("\n".join(problems))


def _to_stop(given: Namespace) -> list[Path]:
    name = given.id or ""
    if given.all and (name or given.port):
        raise InputError("--all stops every experiment. Give either that, or an id or a port.")
    if given.port:
        found = [server for server in registry.running() if server.id and server.port == given.port]
        if found and not found[0].id.startswith(name.removesuffix("*")):
            raise InputError(f"Port {given.port} belongs to {found[0].id}, not to {name}.")
        return [server.folder for server in found]
    alive = {*finding.running(), *filter(_holds_workers, finding.served())}
    matches = sorted(folder for folder in alive if folder.name.startswith(name.removesuffix("*")))
    if given.all or name.endswith("*") or not (name or matches):
        return matches
    if len(matches) == 1 and not finding.is_ours(home.home() / name):
        return matches
    return [finding.one(name)]


def _holds_workers(folder: Path) -> bool:
    """Trials may still run after both their manager and their server were killed."""
    with contextlib.suppress(TrialyardError), Reader(folder) as store:
        return bool(store.leases())
    return False


def update(given: Namespace) -> Iterator[str]:
    folder, (label, kind) = _changeable(given), _UPDATES[given.command]
    key = actions.UPDATE_TYPES[kind]
    with Reader(folder) as store:  # It is checked here, as the server answers bad input like any other failure.
        if key == "searchSpace":  # The file is read as an experiment's own is, so that a mistake gets its line.
            setting = f"searchSpaceFile={json.dumps(given.filename, ensure_ascii=False)}"
            loaded = preflight.resolved(stored(store, [setting]))
            value = loaded.spec.search_space
            for notice in loaded.notices:
                given.watcher.notice(notice)
        else:
            load_data({**store.fact("spec"), key: (value := given.value)})
    if server := registry.nni_server(folder):  # Only the server has the secrets to resume one that is done.
        rest_client.call(server, "PUT", f"/experiment?update_type={kind}", {"params": {key: value}})
    else:
        client.change(folder, {key: value})
    yield f"INFO:  Update {label} success!"


def kill(given: Namespace) -> Iterator[str]:
    actions.kill(_changeable(given), given.trial_id)
    yield f"INFO:  Killed trial {given.trial_id}."


def import_results(given: Namespace) -> Iterator[str]:
    folder, rows = _changeable(given), document.read(Path(given.filename).expanduser())
    try:
        outcome = actions.import_data(folder, rows.plain())
    except InputError as error:
        raise InputError(f"{given.filename}: {error}") from None
    yield f"INFO:  {outcome}"


def _changeable(given: Namespace) -> Path:
    folder = finding.one(given.id)
    if (server := registry.nni_server(folder)) and server.view:
        raise InputError(f"{server.id} is only being viewed. To change it: nnictl stop {server.id}")
    return folder


def delete(given: Namespace) -> Iterator[str]:
    if bool(given.id) == given.all:
        raise InputError("Give an experiment's id, or --all.")
    folders = finding.served() if given.all else [finding.one(given.id)]
    if busy := [folder.name for folder in folders if not finding.is_stopped(folder)]:
        raise InputError(f"Nothing was deleted, as {', '.join(busy)} is not stopped. First: nnictl stop {busy[0]}")
    if not folders:
        yield "INFO:  Cannot find experiments."
        return
    names = " ".join(folder.name for folder in folders)
    yield f"INFO: This action will delete experiment {names}, and it's not recoverable."
    if _agreed():
        for folder in folders:
            client.delete(folder, given.watcher)
            yield f"INFO:  Deleted {folder}."
        yield "INFO:  Done."


def _agreed() -> bool:
    while True:
        try:
            answer = input("INFO: do you want to continue?[y/N]:").strip().lower()
        except EOFError:
            raise InputError("Nothing was deleted, as there was no answer. In a script: echo y | nnictl ...") from None
        if answer in ("", "n", "no", "y", "yes"):
            return answer.startswith("y")
