"""The experiments that a server shows, and what it remembers of them between requests."""

import contextlib
import os
import re
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from trialyard.analysis.columns import Columns
from trialyard.errors import InputError, TrialyardError, explain
from trialyard.store import database, lock
from trialyard.store import home as homes
from trialyard.store.scanner import Scanner
from trialyard.store.specs import spec_of

T = TypeVar("T")

SETTLE_S = 2  # a file's time may be this coarse, so a further write need not change it
LARGE = 10_000  # trials. While such an experiment runs, it is read at most a fifth of the time
_PLAIN = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_FACTS = ("id", "uid", "created", "ended", "reason", "activeSeconds", "replayOf", "suite")


class Missing(InputError):
    """There is no such thing."""


class Memory:
    """Keeps the latest few results, each for one version of what it was made from."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def latest(self, key: Hashable) -> Any:
        return self._kept.get(key, (None, None))[1]

    def get(self, key: Hashable, version: Hashable, make: Callable[[], T]) -> T:
        kept = self._kept.get(key)
        if kept is None or kept[0] != version:
            kept = version, make()
        with self._lock:
            self._kept[key] = kept
            self._kept.move_to_end(key)
            if len(self._kept) > self._size:
                self._kept.popitem(last=False)
        return cast(T, kept[1])


class Snapshot:
    """An experiment at one version. It holds no file open."""

    def __init__(self, name: str, folder: Path, version: str) -> None:
        self.began = time.monotonic()
        self.id, self.folder, self.version = name, folder, version
        with self.store() as store:
            self.state, self.spec = store.state(), spec_of(store)
            self.facts = {fact: store.fact(fact) for fact in _FACTS}
            self.columns = Columns(store, self.spec)
        rests = self.state == "running" and len(self.columns) > LARGE
        self.good_until = self.began + min(5, 5 * (time.monotonic() - self.began)) * rests

    @contextlib.contextmanager
    def store(self) -> Iterator[Scanner]:
        try:
            with Scanner(self.folder) as store:
                yield store
        except TrialyardError:
            raise
        except (OSError, ValueError, TypeError, LookupError) as error:  # damage that SQLite cannot see
            raise TrialyardError(f"{self.folder / database.FILE} cannot be read: {explain(error)}") from None


class Catalog:
    """Those in the home, and those in `folders`: each an experiment, or a folder of them.

    Those of `history` are not shown, and serve as the baselines of suites.
    """

    def __init__(self, folders: Sequence[Path] = (), home: bool = True, history: "Catalog | None" = None) -> None:
        self.history = history
        self.home = homes.home() if home else None
        self.small = Memory(5000)  # for summaries
        self.large = Memory(200)  # for what a suite's night has measured
        self._given = [Path(folder).absolute() for folder in folders]
        self._snapshots = Memory(8)
        self._reading: dict[Path, threading.Lock] = {}
        self._acted = 0.0

    def folders(self) -> dict[str, Path]:
        """By the name that each has in URLs: its folder's, with a number if that is taken."""
        names: dict[Path, str] = {}
        taken: set[str] = set()
        for place in filter(None, [self.home, *self._given]):
            for folder in _experiments(place):
                if (real := folder.resolve()) not in names:
                    plain = folder.name.encode(errors="replace").decode()
                    options = (f"{plain}~{n}" if n > 1 else plain for n in range(1, len(taken) + 2))
                    names[real] = next(name for name in options if name not in taken)
                    taken.add(names[real])
        return {name: folder for folder, name in names.items()}

    def folder(self, name: str) -> Path:
        """A name is looked up, and never taken for a path."""
        if self.home and _PLAIN.fullmatch(name) and os.path.isfile(self.home / name / database.FILE):
            return (self.home / name).resolve()
        if found := self.folders().get(name):
            return found
        raise Missing(f"There is no experiment {name!r:.100} here. It may have been deleted or moved.")

    def name_of(self, folder: Path) -> str | None:
        return next((name for name, ours in self.folders().items() if ours == folder.resolve()), None)

    def look(self, name: str, folder: Path | None = None) -> Snapshot:
        folder = folder or self.folder(name)
        with self._reading.setdefault(folder, threading.Lock()):  # a page asks for several things at once
            last: Snapshot | None = self._snapshots.latest((name, folder))
            resting = last and self._acted < last.began and time.monotonic() < last.good_until
            now = last.version if last and resting else version(folder)
            return self._snapshots.get((name, folder), now, lambda: Snapshot(name, folder, now))

    def changed(self) -> None:
        """Whoever has acted sees the effect at once."""
        self._acted = time.monotonic()


def version(folder: Path) -> str:
    """Changes whenever the store or its manager may have. It opens no store."""
    marks: list[object] = [lock.is_held(folder)]
    for name in (database.FILE, f"{database.FILE}-wal"):
        with contextlib.suppress(OSError):
            if (found := os.stat(folder / name)).st_size:  # a reader may leave an empty log
                if abs(time.time() - found.st_mtime) < SETTLE_S:
                    return f"{time.time_ns():x}"
                marks += [found.st_ino, found.st_size, found.st_mtime_ns]
    return digest(marks)


def digest(data: object) -> str:
    text = data if isinstance(data, bytes) else ascii(data).encode()
    return f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"


def _experiments(place: Path) -> list[Path]:
    try:
        inside = [place] if os.path.isfile(place / database.FILE) else sorted(place.iterdir())
    except OSError:
        return []
    return [folder for folder in inside if os.path.isfile(folder / database.FILE)]
