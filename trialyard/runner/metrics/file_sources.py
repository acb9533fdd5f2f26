"""The sources that read files. Finds the files that an attempt writes, and follows those that are certainly its own."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from typing import Any, Iterator, Protocol

from trialyard.runner.metrics.csv_rows import CsvRows
from trialyard.runner.metrics.finding import Search
from trialyard.runner.metrics.json_rows import JsonRows
from trialyard.runner.metrics.rows import RowFile
from trialyard.runner.metrics.source import Judged, Sink, Source
from trialyard.runner.metrics.tensorboard import EventFile
from trialyard.runner.metrics.workplace import SharedUse, Workplace

# A search that looks at few things is done at every tick. After a larger one, there is a pause for each thing.
CHEAP_SEARCH = 20
PAUSE_S = 0.002
LONGEST_PAUSE_S = 30.0
REMEMBERED_FILES = 20  # The content of so many earlier files is kept, those that were changed last.


class Reader(Protocol):
    """Follows one file. Both methods may raise OSError."""

    place: str

    def skip_existing(self, remember: bool) -> None: ...
    def read(self, to_end: bool, ends_whole: bool) -> None: ...


class FileSources:
    """All such sources of one attempt. Make it before the trial starts, so that it knows what was there already.

    Unless files are `expected`, finding none is no cause for a note.
    """

    def __init__(
        self,
        sources: list[dict[str, Any]],
        judged: Judged,
        sink: Sink,
        output: str,
        workplace: Workplace | None,
        expected: bool,
    ) -> None:
        self._use = SharedUse(workplace.code) if workplace and workplace.code else None
        self._expected = expected
        self._sources = [FileSource(settings, judged, sink, output, workplace) for settings in sources]
        for source in self._sources:
            source.skip_existing()

    def read(self, to_end: bool, ends_whole: bool) -> None:
        if self._use:
            self._use.check()
        for source in self._sources:
            source.read(to_end, ends_whole, self._use.doubt if self._use else None)
            if to_end and self._expected:
                source.explain_if_empty()
        if to_end and self._use:
            self._use.close()


class FileSource:
    """Reads the files in the output folder. If none there matches, it reads those in the working folder."""

    def __init__(
        self, settings: dict[str, Any], judged: Judged, sink: Sink, output: str, workplace: Workplace | None
    ) -> None:
        self._kind = next(kind for kind in ("csv", "jsonl", "tensorboard") if kind in settings)
        self._glob = settings[self._kind]
        self._source = Source(settings, judged, sink, yields=self._kind == "tensorboard")
        self._output = output
        self._workplace = workplace
        # After an edit, local trials run in a mirror of the code directory, which has only links to larger folders.
        self._working_roots = list(dict.fromkeys(filter(None, workplace or ())))
        self._earlier: dict[str, tuple[tuple[int, int], Reader]] = {}  # By path: its size and time of change.
        self._readers: dict[str, Reader] = {}  # By path.
        self._aliases: set[str] = set()  # The names and the real paths of those files.
        self._is_in_output = False
        self._refusal: str | None = None
        self._search_cost = 0
        self._searched_at = 0.0

    def skip_existing(self) -> None:
        found = []
        for root in [self._output, *self._working_roots]:
            found += [(state, root, name) for name, state in self._matches(root)]
        newest_first = sorted(found, key=lambda one: -one[0][1])
        for number, (state, root, name) in enumerate(newest_first):
            reader = self._reader(root, name)
            with contextlib.suppress(OSError):
                reader.skip_existing(remember=number < REMEMBERED_FILES)
            self._earlier[os.path.join(root, name)] = state, reader

    def read(self, to_end: bool, ends_whole: bool, doubt: str | None = None) -> None:
        """`doubt` says why a file in the working folder may be another trial's."""
        pause = 0 if self._search_cost <= CHEAP_SEARCH else min(self._search_cost * PAUSE_S, LONGEST_PAUSE_S)
        if to_end or time.monotonic() - self._searched_at >= pause:
            self._search()
        if doubt and self._readers and not self._is_in_output:
            self._refuse(doubt)
            self._forget(list(self._readers))
        if to_end:
            self._forget_moved_files()
        for _, reader in sorted(self._readers.items()):
            with contextlib.suppress(OSError):
                reader.read(to_end, ends_whole)
        if to_end:
            self._source.finish()

    def explain_if_empty(self) -> None:
        if not self._source.is_empty:
            return
        if self._refusal and not self._is_in_output:
            self._source.sink.note("isolate", self._refusal)
            return
        if self._source.has_seen_tags:
            what = "no metric that `include` and `exclude` leave"
        else:
            what = "no TensorBoard file with a new point" if self._kind == "tensorboard" else "no file with a new row"
        self._source.sink.note(self._kind, f"found {what} at {self._glob}, in its output folder or its working folder")

    def _search(self) -> None:
        self._search_cost = 0
        in_output = list(self._written(self._output))
        if in_output and not self._is_in_output:
            self._forget(list(self._readers))
            self._aliases.clear()
            self._is_in_output = True
            self._source.whole_paths = self._kind == "tensorboard"
        for name in in_output:
            self._follow(self._output, name)
        for root in self._working_roots if not self._is_in_output else ():
            for name in self._written(root):
                if self._is_behind_link(name):
                    self._refusal = f"did not read {name}, as a link leads to it from every trial's folder"
                else:
                    self._follow(root, name)
        self._searched_at = time.monotonic()

    def _matches(self, root: str) -> Iterator[tuple[str, tuple[int, int]]]:
        """The name of each matching file, with its size and its time of change."""
        search = Search(root, beside_code=root != self._output)
        names = search.event_files(self._glob) if self._kind == "tensorboard" else search.files(self._glob)
        self._search_cost += search.cost
        for name in names:
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(root, name))
                yield name, (status.st_size, status.st_mtime_ns)

    def _written(self, root: str) -> Iterator[str]:
        """The matching files that have changed during the attempt, and are not followed yet."""
        for name, state in self._matches(root):
            path = os.path.join(root, name)
            if path not in self._readers and (path not in self._earlier or state != self._earlier[path][0]):
                yield name

    def _is_behind_link(self, name: str) -> bool:
        """A trial's own folder has links to the user's larger files and folders, which all trials share."""
        if not self._workplace or self._workplace.code:
            return False
        real = os.path.realpath(os.path.join(self._workplace.path, name))
        return not real.startswith(os.path.join(os.path.realpath(self._workplace.path), ""))

    def _follow(self, root: str, name: str) -> None:
        path = os.path.join(root, name)
        # A link such as `latest`, or the mirror of the code directory, shows the same file a second time.
        aliases = {name, os.path.realpath(path)}
        if not self._aliases.isdisjoint(aliases):
            return
        self._aliases |= aliases
        self._readers[path] = self._earlier[path][1] if path in self._earlier else self._reader(root, name)

    def _reader(self, root: str, name: str) -> Reader:
        path, source = os.path.join(root, name), self._source
        if self._kind == "tensorboard":
            return EventFile(path, name, source)
        if self._kind == "csv":
            return RowFile(path, name, source, functools.partial(CsvRows, name, source.settings["step"]))
        return RowFile(path, name, source, functools.partial(JsonRows, name, source.settings["step"], source.sink))

    def _refuse(self, doubt: str) -> None:
        remedy = "Set `isolate: true`, which gives each trial a working folder of its own"
        if not self._refusal:  # The trial may run for hours, only to have no value.
            self._source.sink.notice(f"'{self._glob}' in the trials' working folder is not read, as {doubt}. {remedy}.")
        self._refusal = f"did not read '{self._glob}' in its working folder, as {doubt}. {remedy}"

    def _forget(self, paths: list[str]) -> None:
        for path in paths:
            self._source.forget(self._readers.pop(path).place)

    def _forget_moved_files(self) -> None:
        """A file or a run's folder that was renamed has been read under both names."""
        left = {reader.place for path, reader in self._readers.items() if os.path.exists(path)}
        if left:
            self._forget([path for path, reader in self._readers.items() if reader.place not in left])
