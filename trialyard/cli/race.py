"""How a race and its verdict read in a terminal."""

from trialyard.analysis.confirmation import confirmation_in
from trialyard.cli import text
from trialyard.search.confirming.confirmation import Candidate, Confirmation, Verdict, with_interval
from trialyard.search.ranking import Ranking
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def described(store: Reader, ranking: Ranking, name: str) -> str | None:
    """Begins with an empty line. `name` is the experiment as a command takes it."""
    confirmation = confirmation_in(spec_of(store), store)
    if confirmation is None:
        return None
    header = ["trial", "setting of", "runs", *(f"{metric} (95% interval)" for metric in confirmation.metrics)]
    rows = (_row(confirmation, one) for one in confirmation.candidates)
    lines = ["", "On fresh seeds:", text.table([*header, "behind by", "standing", "parameters"], rows)]
    lines += map(text.inert, confirmation.lines)
    again = f"trialyard confirm {name}"
    if ranking.challenger is not None and confirmation.verdict is not Verdict.UNFINISHED:
        how = "looks better, but that may be luck" if ranking.is_confirmed else "is better than luck would explain"
        lines.append(f"Trial {ranking.challenger} was found since, and {how}. To race it too: {again}")
    elif confirmation.verdict is Verdict.UNDECIDED:
        lines.append(f"For more runs: {again}")
    elif confirmation.verdict is Verdict.NO_WINNER:
        lines.append(f"To race the next best settings: {again}")
    elif confirmation.verdict is Verdict.UNFINISHED and store.state() != "running":
        lines.append(f"To go on with it: {again}")
    return "\n".join(lines)


def _row(confirmation: Confirmation, one: Candidate) -> list[object]:
    origin = f"{one.origin}, {confirmation.baseline_name}" if one.is_baseline else one.origin
    runs = f"{one.runs}, {one.failed} failed" if one.failed else one.runs
    means = list(map(with_interval, one.means)) or ["-"] * len(confirmation.metrics)
    behind = one.behind and with_interval(one.behind)
    return [one.trial, origin, runs, *means, behind, one.standing, text.parameters(one.params)]
