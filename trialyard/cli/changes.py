"""How changes and their verdict read."""

from collections.abc import Sequence

from trialyard.analysis import means
from trialyard.analysis.reports import Check
from trialyard.analysis.verdict import Change, Status, Verdict
from trialyard.cli import text
from trialyard.cli.formats import Table

MAX_ROWS = 200  # past this, only what has changed is shown
_ORDER = list(Status)


def tables(changes: Sequence[Change], judged: bool) -> list[Table | str]:
    """One for each experiment, service and channel."""
    shown = list(changes)
    if len(shown) > MAX_ROWS:
        shown.sort(key=lambda change: _ORDER.index(change.status))
        shown = shown[: max(MAX_ROWS, sum(change.is_bad for change in shown))]
    groups: dict[tuple[str, str | None], list[Change]] = {}
    for change in shown:
        groups.setdefault((change.experiment, change.channel), []).append(change)
    parts: list[Table | str] = [_table(group, judged) for group in groups.values()]
    if len(shown) < len(changes):
        parts.append(f"and {len(changes) - len(shown)} more in --format csv or json")
    return parts


def checks(verdict: Verdict, judged: bool) -> list[Check]:
    found = [Check("verdict", "results", "failure", verdict.error)] if verdict.error else []
    for change in verdict.changes:
        outcome = (
            None if change.status in (Status.STEADY, Status.IMPROVED, Status.ACCEPTED) or not judged else "skipped"
        )
        before = _mean(change.before, change.before_count, change.before_spread)
        after = _mean(change.after, change.after_count, change.after_spread, change.lost)
        values = f"{before} to {after}" if change.change is not None else None
        limit = f"limit {change.limit:+.1%}" if change.limit is not None else None
        message = ", ".join(filter(None, [_status(change, judged), values, _change(change), limit]))
        group = ".".join(filter(None, [change.experiment * (not judged), change.channel, change.service, change.run]))
        outcome = "failure" if judged and change.gates else outcome
        found.append(Check(group, change.metric or "run", outcome, message, message))
    return found


def _table(changes: Sequence[Change], judged: bool) -> Table:
    first = changes[0]
    references = dict.fromkeys(name for change in changes for name in (change.reference or "").split(",") if name)
    channels = dict.fromkeys(c.reference_channel for c in changes if c.reference_channel not in (None, c.channel))
    about = ", ".join(filter(None, [first.channel, first.date]))
    title = first.experiment + (f" ({about})" if about else "")
    if references:
        title += f" against {', '.join(references)}" + "".join(f" ({channel})" for channel in channels)
    rows = [
        [
            c.run,
            c.metric,
            c.service if c.reference_service in (None, c.service) else f"{c.reference_service} to {c.service}",
            _mean(c.before, c.before_count, c.before_spread),
            _mean(c.after, c.after_count, c.after_spread, c.lost),
            _change(c),
            *[None if c.limit is None else f"{c.limit:+.1%}"] * judged,
            _status(c, judged),
        ]
        for c in changes
    ]
    header = ["run", "metric", "service", "before", "after", "change (95% interval)"]
    return Table(title, [*header, *(["limit", "verdict"] if judged else ["note"])], rows)


def _mean(value: float | None, count: int | None, spread: float | None, lost: int = 0) -> str:
    if value is None or count is None or count + lost == 1:
        return text.short(value)
    return f"{means.with_spread(value, spread)} ({means.counted(count, count + lost)})"


def _change(change: Change) -> str | None:
    return None if change.change is None else f"{change.change:+.1%} ({change.low:+.1%} to {change.high:+.1%})"


def _status(change: Change, judged: bool) -> str:
    word = change.status.value
    if not judged and change.change is not None:
        return {Status.REGRESSED: "worse", Status.IMPROVED: "better"}.get(change.status, "")
    if change.since and change.is_bad:
        word += f" since {change.since}"
    if change.reason:
        word = change.reason if change.reason.startswith(word) else f"{word}: {change.reason}"
    return f"quarantined, {word}" if change.quarantined and change.is_bad else word
