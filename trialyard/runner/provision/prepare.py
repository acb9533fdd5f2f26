"""The process that prepares a worker. It tells its runner how that goes, in lines of JSON on stdout."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from trialyard.runner.protocol import FileSet, Provision
from trialyard.runner.provision import environments, file_sets
from trialyard.runner.provision.cache import Cache, explain, taking_turns
from trialyard.runner.provision.progress import Failure, Progress


def main(root: str, code: str, order_file: str) -> int:
    """`root` is the experiment's folder, and `code` the one that trials run in."""
    with open(order_file, "rb") as file:
        provision = json.load(file)
    progress = Progress(lambda doing, awaited: _tell(doing=doing, awaits=awaited))
    try:
        folders, in_use = _prepare(provision, root, code, progress)
    except Failure as failure:
        _tell(failure=str(failure))
    except OSError as error:
        _tell(failure=explain(error))
    except Exception as error:  # The runner would take our silence for a kill.
        _tell(failure=f"it could not be prepared: {error!r}")
    else:
        _tell(environments=folders, inUse=in_use)
    return 0


def _prepare(provision: Provision, root: str, code: str, progress: Progress) -> tuple[list[str], list[str]]:
    """Returns the environments, and the files to touch so that the cache keeps what trials use."""
    cache, data, folders = Cache(root, provision["cache"]), provision["data"], []
    in_use = [cache.note_use(data)] if data else []
    if data and not os.path.exists(_placed_marker(root, data, code)) and not file_sets.is_whole(cache, data):
        progress.ask_for(data)  # It arrives while the packages are being installed.
    if provision["requirements"]:
        folders = environments.Builder(cache, provision["requirements"], code, os.environ, progress).environments(root)
        in_use += [os.path.join(folder, environments.READY) for folder in folders]
    if data:
        _place_data(cache, data, root, code, progress)
    with contextlib.suppress(OSError):  # Another runner may be pruning too.
        environments.prune(cache)
        cache.prune()
    return folders, in_use


def _place_data(cache: Cache, data: FileSet, root: str, code: str, progress: Progress) -> None:
    """Once for each copy of the code, which the jobs of a cluster share."""
    marker = _placed_marker(root, data, code)
    if os.path.exists(marker):
        return
    file_sets.await_files(cache, data, "data", progress)
    progress.say("putting its data in place")
    with taking_turns(f"{marker}.lock", lambda: None):
        if not os.path.exists(marker):
            file_sets.place(cache, data, code)
            with open(marker, "w"):
                pass


def _placed_marker(root: str, data: FileSet, code: str) -> str:
    copy = os.path.relpath(code, root).split(os.sep)[0]
    return os.path.join(root, f"placed-{data['digest'][:16]}-in-{copy}")


def _tell(**message: Any) -> None:
    print(json.dumps(message), flush=True)
