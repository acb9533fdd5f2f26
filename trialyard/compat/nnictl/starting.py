"""create, resume and view."""

import contextlib
import os
import signal
import time
from argparse import Namespace
from collections.abc import Generator, Iterator
from pathlib import Path

from trialyard.compat.nnictl import finding
from trialyard.compat.rest import portals, ports
from trialyard.errors import InputError, TrialyardError
from trialyard.manager.control import detach
from trialyard.manager.progress import Watcher
from trialyard.manager.provenance import drift
from trialyard.spec.load import load_file
from trialyard.store import home, lock

PORT = 8080
POLL_S = 0.2


def create(given: Namespace) -> Iterator[str]:
    loaded = load_file(Path(given.config).expanduser())
    portal = portals.create(loaded, given.watcher, _port(given), given.url_prefix)
    yield from _started(portal, "Creating", given.watcher, given.foreground)


def resume(given: Namespace) -> Iterator[str]:
    folder = yield from _stored(given)
    output = folder / finding.OUTPUT
    seen = output.stat().st_size if output.exists() else 0
    portal = portals.find(folder)
    for line in [] if lock.is_held(folder) else drift.describe(folder, os.environ):
        given.watcher.notice(line)
    if portal and portals.status(folder)["status"] == "ERROR" and given.port in (None, portal.port):
        detach.resume(folder)  # the server has outlived its manager. To stop it would end the trials too
    else:
        portal = portals.resume(folder, portal.port if portal else _port(given), given.url_prefix)
    yield from _started(portal, "Resuming", given.watcher, given.foreground, seen)


def view(given: Namespace) -> Iterator[str]:
    folder = yield from _stored(given)
    yield from _started(portals.view(folder, _port(given), given.url_prefix), "Viewing", given.watcher, False)


def _stored(given: Namespace) -> Generator[str, None, Path]:
    """The folder of the experiment. One that only NNI has stored is imported first."""
    if given.experiment_dir:
        named = Path(given.experiment_dir).expanduser()
        places = [named / given.id, named] if named.resolve().name == given.id else [named / given.id]
        if ours := next(filter(finding.is_ours, places), None):
            return ours.resolve()
        theirs = next(filter(finding.is_nnis, places), None)
        if theirs is None:
            raise InputError(f"There is no experiment '{given.id}' in {named}.")
    else:
        theirs = finding.stored_by_nni(given.id)
    if theirs is None or finding.is_ours(home.home() / given.id):
        return home.find(given.id)
    from trialyard.compat.importing import import_experiment

    imported = import_experiment(theirs, given.id)
    yield from map(_stamped, imported.lines())
    return imported.folder


def _port(given: Namespace) -> int:
    """A port that was asked for must be free. Without one, it is the first free one from NNI's on."""
    if given.port:
        return int(given.port)
    for port in range(PORT, PORT + 100):
        with contextlib.suppress(OSError), ports.listening(port):
            if port != PORT:
                given.watcher.notice(f"Port {PORT} is in use, so this experiment is on port {port}.")
            return port
    return PORT


def _started(portal: portals.Portal, verb: str, watcher: Watcher, foreground: bool, seen: int = 0) -> Iterator[str]:
    lines = [f"{verb} experiment, Experiment ID: {portal.id}", f"Web portal URLs: {portal.url}", portal.notice()]
    if not foreground:
        yield from map(_stamped, [*lines, f'To stop experiment run "nnictl stop {portal.id}" or "nnictl stop --all"'])
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield from map(_stamped, lines)
        yield from _followed(portal.folder, seen)
    finally:  # as in NNI, it ends with the command
        signal.signal(signal.SIGTERM, before)
        portals.stop(portal.folder, watcher)


def _followed(folder: Path, seen: int) -> Iterator[str]:
    while True:
        now = portals.status(folder)
        with contextlib.suppress(FileNotFoundError), (folder / finding.OUTPUT).open("rb") as log:
            log.seek(seen)
            whole, end, _ = log.read().rpartition(b"\n")
            seen += len(whole + end)
            yield from whole.decode(errors="replace").splitlines()
        if now["status"] == "ERROR":
            raise TrialyardError("\n".join(now["errors"]))
        if now["status"] in ("DONE", "STOPPED"):
            yield _stamped(f"Experiment status is {now['status']}.")
            return
        time.sleep(POLL_S)


def _stamped(line: str) -> str:
    return f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {line}"
