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
    lines.append(text.inert(confirmation.text))
    again = f"trialyard confirm {name}"
    if ranking.confirmed and not ranking.is_confirmed:
        best = ranking.rows.sequence[ranking.ranked[0]]
        lines.append(f"Trial {best} was found since, and is better than luck would explain. To race it too: {again}")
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
    behind = one.behind and with_interval(one.behind, 3)
    return [one.trial, origin, runs, *means, behind, one.standing, text.parameters(one.params)]
