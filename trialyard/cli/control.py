"""stop, update, add, cancel, exclude, delete and cleanup."""

import sys
from pathlib import Path

from trialyard.cli import options, text
from trialyard.cli.sweeping import release_expired
from trialyard.errors import InputError, TrialyardError
from trialyard.manager.control import client
from trialyard.spec import document, literals
from trialyard.store import home, lock
from trialyard.store.reader import Reader
from trialyard.web.server import registry


def stop(given: options.Change) -> None:
    folder = _meant(given.id, "stop")
    text.say(client.stop(folder, text.Notices(), given.set))
    if server := registry.nni_server(folder):
        from trialyard.compat import servers

        servers.stop(folder, text.Notices(), given.set)
        text.say(f"Stopped its server on port {server.port}.")


def update(given: options.Change) -> None:
    if not given.set:
        raise InputError("Say what to change, such as --set trialConcurrency=4.")
    text.say(client.update(home.find(given.id), given.set))


def add(given: options.Add) -> None:
    folder = home.find(given.id)
    params = literals.marked(document.parse(given.params, "PARAM").written())
    print(sequence := client.add(folder, params, given.anywhere))
    hint = "" if lock.is_held(folder) else f" The experiment is not running; to go on: trialyard resume {given.id}"
    text.say(f"Added trial {sequence}.{hint}")


def cancel(given: options.Cancel) -> None:
    text.say(client.cancel(_meant(given.id, "cancel trials of"), given.trials))


def exclude(given: options.Exclude) -> None:
    folder = home.find(given.id)
    text.say(client.exclude(folder, given.trials, not given.undo))
    client.update_mlflow(folder, text.Notices())


def delete(given: options.Delete) -> None:
    folder = _meant(given.id, "delete")
    client.delete(folder, text.Notices(), given.set, given.force)
    text.say(f"Deleted {folder}.")


def cleanup(given: options.Cleanup) -> int:
    if given.expired or given.service or given.services or given.dry_run:
        return release_expired(given)
    if given.id:
        released = client.cleanup(_meant(given.id, "clean up"), text.Notices(), given.set)
        text.say(f"Leases released: {released}.")
        return 0
    code = released = 0
    for folder in home.experiments():
        try:
            with Reader(folder) as store:
                left = bool(store.leases()) and not lock.is_held(folder)
            if left:
                released += client.cleanup(folder.resolve(), text.Notices(), given.set)
                text.say(f"Cleaned up {folder.name}.")
        except TrialyardError as error:  # one that fails must not leave the others running
            text.say(f"error: {folder.name}: {error}")
            code = max(code, error.exit_code)
    text.say(f"Leases released: {released}.")
    return code


def _meant(name: str, action: str) -> Path:
    """Finds an experiment for a command that destroys work. A prefix needs a yes: `run1` need not mean `run10`."""
    if folder := home.find_whole(name):
        return folder
    folder = home.find(name)
    if not sys.stdin.isatty():
        raise InputError(f"There is no experiment '{name}'. To {action} {folder.name}, give its whole id.")
    sys.stderr.write(f"There is no experiment '{name}'. Do you mean to {action} {folder.name}? [y/N] ")
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was done.")
    return folder
