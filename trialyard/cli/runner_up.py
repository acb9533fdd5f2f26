"""What `best` and `run` say about a race, and when the setting with the best mean has not won."""

from trialyard.analysis import means
from trialyard.cli import race, text
from trialyard.search.ranking import Ranking
from trialyard.search.settings import instability
from trialyard.spec.records import Repeats
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def explained(store: Reader, ranking: Ranking, name: str) -> str | None:
    """Why it has not won, and what would settle that. `name` is the experiment as a command takes it."""
    about_rival = None if ranking.race else _passed_over(store, ranking, name)
    return "\n".join(filter(None, [about_rival, race.described(store, ranking, name)])) or None


def _passed_over(store: Reader, ranking: Ranking, name: str) -> str | None:
    rival = next(iter(ranking.trials(ranking.passed_over()[:1])), None)
    if rival is None or rival.repeats is None:
        return None
    line = f"Trial {rival.sequence} ({text.parameters(rival.params)}) has a mean of {means.described(rival)}, but"
    if instability(rival.repeats.count + rival.repeats.stopped, rival.repeats.failed):
        return f"{line} too many of its repeats failed. If its parameters were not the cause, retry or exclude those."
    return f"{line} it may have been lucky: {_missing_repeats(store, rival.repeats, name)}"


def _missing_repeats(store: Reader, repeats: Repeats, name: str) -> str:
    # The best of the incomplete settings is repeated first, so the budget needs room for its repeats only.
    needed = store.count_searched() + repeats.planned - len(repeats.trials)
    is_running = store.state() == "running"
    if needed > (spec_of(store).max_trial_number or needed):
        command = f"trialyard {'update' if is_running else 'resume'} {name} --set maxTrialNumber={needed}"
        return f"the budget has no room for its other repeats. To run them: {command}"
    if is_running:
        return "some of its repeats are still to come."
    return f"the run ended before its other repeats. To run them: trialyard resume {name}"
