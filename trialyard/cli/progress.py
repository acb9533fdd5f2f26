"""Live progress on stderr: a line for each trial, and in a terminal a panel below them."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from trialyard.cli import text
from trialyard.manager.progress import Progress, Watcher
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import run_id
from trialyard.spec.values import format_duration

if TYPE_CHECKING:
    from rich.live import Live

# Plain lines sum up after a trial's end, but no sooner than this many seconds, or this share of the time so far.
SUMMARY_S, SUMMARY_SHARE = 5, 0.05
_COLOURS = {
    State.FAILED: "red",
    State.TIMED_OUT: "yellow",
    State.CANCELLED: "dim",
    State.EARLY_STOPPED: "dim",
}


class Lines(Watcher):
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._summed_up: Progress | None = None

    def progress(self, progress: Progress) -> None:
        last = self._summed_up = self._summed_up or progress
        is_due = progress.active_s - last.active_s >= max(SUMMARY_S, SUMMARY_SHARE * progress.active_s)
        if is_due and progress.ended != last.ended and progress.open_count:
            self._summed_up = progress
            so_far = f"Progress: {_count(progress)} after {format_duration(int(progress.active_s))}"
            self._write("; ".join(filter(None, [so_far, progress.usage.left(), progress.usage.spent()])), "")

    def notice(self, message: str) -> None:
        self._write(message, "yellow")

    def trial_ended(self, trial: Trial, is_best: bool) -> None:
        parts = [
            f"trial {trial.sequence} {trial.state}",
            text.score(self._spec, trial),
            text.parameters(trial.params),
            "" if trial.confirms is None else f"(the setting of trial {trial.confirms}, on seed {trial.repeat})",
        ]
        if "entry" in trial.tag:  # It is a run of a suite.
            parts = [f"{_name(trial)} {trial.state}", *self._figures(trial)]
        line = "  ".join(filter(None, parts)) + ("  (best so far)" if is_best else "")
        reason = f"\n  {trial.reason}" if trial.reason else ""
        self._write(line + reason, "green" if is_best else _COLOURS.get(trial.state, ""))

    def _figures(self, trial: Trial) -> list[str]:
        from trialyard.cli.suite_report import headline

        names = [objective.metric for objective in self._spec.objectives_of(trial)] or headline(trial.metrics)
        return [text.assignments({name: trial.metrics[name]}) for name in names if name in trial.metrics]

    def _write(self, message: str, colour: str) -> None:
        text.say(message)


class Panel(Lines):
    """Draws only when the manager reports progress, so that very short trials do not pay for it."""

    def __init__(self, spec: Spec, live: "Live") -> None:
        super().__init__(spec)
        self._live = live
        self._unwritten: list[tuple[str, str]] = []
        self._drawn: Progress | None = None

    def _write(self, message: str, colour: str) -> None:
        self._unwritten.append((f"{text.inert(message)}\n", colour))

    def flush(self) -> None:
        from rich.text import Text

        if self._unwritten:
            self._live.console.print(Text.assemble(*self._unwritten), end="", soft_wrap=True)
            self._unwritten.clear()

    def progress(self, progress: Progress) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        progress = replace(progress, active_s=int(progress.active_s))
        if progress == self._drawn and not self._unwritten:  # drawing is most of what an idle manager does
            return
        self._drawn = progress
        spec, ended = progress.spec, progress.ended.total()
        head = Table.grid(padding=(0, 1))
        parts = [_count(progress), text.tally(progress.ended), format_duration(progress.active_s)]
        summary = "  ".join(filter(None, [*parts, progress.usage.left()]))
        head.add_row(ProgressBar(progress.total, ended, width=24), Text(summary))
        lines = [_open_trial(trial) for trial in progress.open]
        if progress.open_count > len(lines):
            lines.append(f"  and {progress.open_count - len(lines)} more")
        if best := progress.best:
            lines.insert(0, f"best: trial {best.sequence}  {text.score(spec, best)}  {text.parameters(best.params)}")
        if spent := progress.usage.spent():
            lines.insert(0, spent)
        with contextlib.suppress(OSError):
            self._live.update(Group(head, *(Text(line, no_wrap=True, overflow="ellipsis") for line in lines)))
            self.flush()
            self._live.refresh()


def _count(progress: Progress) -> str:
    ended, budget = progress.ended.total(), progress.total
    return f"{ended}/{budget}" if budget else str(ended)


def _name(trial: Trial) -> str:
    run = f" ({run_id(trial.tag['run'], trial.tag['channel'])})" if "entry" in trial.tag else ""
    return f"trial {trial.sequence}{run}"


def _open_trial(trial: Trial) -> str:
    doing = text.short(trial.reason) if trial.reason else text.assignments(trial.metrics or trial.params)
    return f"  {_name(trial)} {trial.state}  {doing}"


@contextlib.contextmanager
def shown(spec: Spec) -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield Lines(spec)
        return
    from rich.console import Console
    from rich.live import Live

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:
        panel = Panel(spec, live)
        try:
            yield panel
        finally:
            panel.flush()
