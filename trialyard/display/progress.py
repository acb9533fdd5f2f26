"""What a run that was started from Python shows while it lasts: a bar in a notebook, and lines elsewhere."""

import abc
import contextlib
import sys
from collections.abc import Iterator

from trialyard.analysis import phrases
from trialyard.analysis.ranking import best_in
from trialyard.analysis.usage import Usage, usage_in
from trialyard.display import markup
from trialyard.errors import TrialyardError
from trialyard.manager.progress import Progress, Watcher
from trialyard.manager.session import Session
from trialyard.spec.records import State, Trial
from trialyard.spec.values import format_duration
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

SHOWN_FAILURES = 5
MAX_BEST_LENGTH = 200
RUNNING = "running"


@contextlib.contextmanager
def showing_progress(session: Session, lines: bool) -> Iterator[None]:
    """Wraps `session.run()`. Outside a notebook it shows nothing, unless `lines` asks for that."""
    if not (lines or _in_notebook()):
        yield
        return
    display = session.watcher = ProgressBar() if _in_notebook() else ProgressLines()
    try:
        yield
    finally:
        # Trials may have ended since the last report of progress. If the store cannot be read, the run has raised
        # an error that says so.
        with contextlib.suppress(TrialyardError), Reader(session.lock.folder) as store:
            spec, active_s = spec_of(store), store.fact("activeSeconds") or 0
            usage, confirming = usage_in(store) or Usage(), len(store.confirming_runs())
            last = Progress(spec, store.counts(), [], 0, best_in(spec, store), active_s, usage, confirming)
            display.show(last, store.state())


def _in_notebook() -> bool:
    """IPython in a terminal has no kernel, and cannot redraw an output."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Notices(Watcher):
    def notice(self, text: str) -> None:
        print(phrases.inert(text), file=sys.stderr)


class _Display(Notices, abc.ABC):
    """Shows the progress, and says why the first few trials failed."""

    _failures = 0

    def trial_ended(self, trial: Trial, is_best: bool) -> None:
        if trial.state in (State.FAILED, State.TIMED_OUT):
            self._failures += 1
            if self._failures <= SHOWN_FAILURES:
                more = " (further failures are in result.trials)" * (self._failures == SHOWN_FAILURES)
                self.notice(f"trial {trial.sequence} {trial.state}: {trial.reason}{more}")

    def progress(self, progress: Progress) -> None:
        self.show(progress, RUNNING)

    @abc.abstractmethod
    def show(self, progress: Progress, state: str) -> None: ...


class ProgressLines(_Display):
    """Prints few enough lines for a log: one for each new best, and one at the end."""

    _printed = ""

    def show(self, progress: Progress, state: str) -> None:
        if progress.best and (best := _best(progress)) != self._printed:
            self._printed = best
            self.notice("  ".join(filter(None, [_count(progress), best, progress.usage.left()])))
        if state != RUNNING:
            self.notice("; ".join(filter(None, [_status(progress, state), progress.usage.spent()])))


class ProgressBar(_Display):
    """One output of the cell, which is drawn anew in place. That needs no widgets, and is saved with the notebook."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._output = DisplayHandle()
        self._drawn: dict[str, str] = {}

    def show(self, progress: Progress, state: str) -> None:
        status, best, total = _status(progress, state), _best(progress), progress.total
        bar = markup.bar(_ended(progress), total) if total else ""
        below = list(filter(None, [best, progress.usage.spent()]))
        content = {
            "text/plain": "\n".join([status, *below]),
            "text/html": markup.block([markup.line(status, lead=bar), *map(markup.line, below)]),
        }
        if content != self._drawn:
            send = self._output.update if self._drawn else self._output.display
            send(content, raw=True)
            self._drawn = content


def _ended(progress: Progress) -> int:
    """A cancelled trial does not count, as a resume runs it again."""
    return sum(count for state, count in progress.ended.items() if not state.is_open and state is not State.CANCELLED)


def _count(progress: Progress) -> str:
    return f"{_ended(progress)}/{progress.total}" if progress.total else str(_ended(progress))


def _status(progress: Progress, state: str) -> str:
    tally = f": {phrases.tally(progress.ended)}" if progress.ended else ""
    so_far = f"{_count(progress)}  {state} after {format_duration(int(progress.active_s))}{tally}"
    return "; ".join(filter(None, [so_far, progress.usage.left()]))


def _best(progress: Progress) -> str:
    if not (best := progress.best):
        return "no result yet" if progress.spec.objective else ""
    score, parameters = phrases.score(progress.spec, best), phrases.parameters(best.params)
    return markup.clipped(f"best so far: trial {best.sequence}, {score}, with {parameters}", MAX_BEST_LENGTH)
