"""experiment list and top."""

import contextlib
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trialyard.compat.nnictl import finding
from trialyard.compat.nnictl.showing import clock, dated, status_of
from trialyard.compat.rest.replies import Replies
from trialyard.errors import TrialyardError
from trialyard.manager.progress import Watcher
from trialyard.store import home
from trialyard.web.server import registry

RULE = "-" * 88
_TRIAL = "{:15} {:25} {:25} {:15}"


def experiments(given: Namespace) -> Iterator[str]:
    folders = {*finding.running(), *(folder.resolve() for folder in home.experiments() if given.all)}
    if not folders:
        given.watcher.notice(
            "Cannot find experiments. To take over those that NNI stored: trialyard import-nni ~/nni-experiments"
            if given.all
            else "There is no experiment running. `nnictl experiment list --all` lists the stopped ones too."
        )
    yield from (RULE, " " * 16 + "Experiment information")
    for _, meta in _described(folders, given.watcher):
        yield _line(_fields(meta), "Id Name Status Port Platform StartTime EndTime")
    yield from ("", RULE, "")


def top(given: Namespace) -> Iterator[str]:
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            screen = "\n".join(_screen(given.watcher)) or "WARNING: There is no experiment running..."
            if sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            yield screen
            time.sleep(given.time)
    yield "INFO:  Exiting..."


def _screen(watcher: Watcher) -> Iterator[str]:
    for folder, meta in _described(finding.running(), watcher):
        ended = meta["endTime"] if isinstance(meta["endTime"], int) else 1000 * time.time()
        minutes, seconds = divmod(int(ended - meta["startTime"]) // 1000, 60)
        fields = _fields(meta) | {"Duration": f"{minutes // 1440}d {minutes // 60 % 24}h {minutes % 60}m {seconds}s"}
        yield from (_line(fields, "Id Status Port Platform"), _line(fields, "StartTime Duration"))
        yield from (RULE, _TRIAL.format("trialId", "startTime", "endTime", "status"), RULE)
        for trial in map(dated, Replies(folder).trials()):
            yield _TRIAL.format(*(str(trial.get(key)) for key in ("trialJobId", "startTime", "endTime", "status")))
        yield from (RULE, "")


def _described(folders: Iterable[Path], watcher: Watcher) -> list[tuple[Path, dict[str, Any]]]:
    """Oldest first. One that cannot be read does not hide the others."""
    found = []
    for folder in folders:
        try:
            server = registry.nni_server(folder)
            now = {"status": status_of(folder)["status"], "port": server.port if server else "N/A"}
            found.append((folder, Replies(folder).metadata() | now))
        except TrialyardError as error:
            watcher.notice(f"{folder.name} is left out: {error}")
    return sorted(found, key=lambda pair: pair[1]["startTime"])


def _fields(meta: dict[str, Any]) -> dict[str, Any]:
    fields = {key.title(): meta[key] for key in ("id", "status", "port", "platform")}
    for label, value in (("StartTime", meta["startTime"]), ("EndTime", meta["endTime"])):
        fields[label] = clock(value, "-") if isinstance(value, int) else value
    return fields | {"Name": " ".join(str(meta.get("experimentName")).split())}


def _line(fields: dict[str, Any], labels: str) -> str:
    return "    ".join(f"{label}: {fields[label]}" for label in labels.split())
