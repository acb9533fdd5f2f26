"""Finds a machine on which trials fail for reasons of its own, such as a missing package."""

from collections.abc import Iterator

from trialyard.spec.records import State, Trial

Site = tuple[str, str]  # service and place

FAILURES = 3


class Suspects:
    """A place is benched when its first trials all fail while another place gives results.

    It may only have been unlucky with their parameters, so they are run again elsewhere. If each fails there
    too, the place is cleared.
    """

    def __init__(self) -> None:
        self.benched: dict[Site, str] = {}  # with the reason
        self._cleared: set[Site] = set()
        self._failed: dict[Site, list[Trial]] = {}
        self._on_trial: dict[Site, set[int]] = {}

    def record(self, trial: Trial, place: str) -> None:
        site = (str(trial.service), place)
        if trial.values:
            self._clear(site)
        elif trial.state is State.FAILED:
            second_opinion = [suspect for suspect, trials in self._on_trial.items() if trial.sequence in trials]
            for suspect in second_opinion:
                self._on_trial[suspect].remove(trial.sequence)
                if not self._on_trial[suspect]:
                    self._clear(suspect)
            if site not in self._cleared and not second_opinion:
                self._failed.setdefault(site, []).append(trial)

    def to_run_again(self) -> Iterator[Trial]:
        """Benches the places that have earned it, and gives the trials that failed on them."""
        for site, trials in list(self._failed.items()) if self._cleared else ():
            if len(trials) >= FAILURES or site in self.benched:
                self.benched.setdefault(
                    site,
                    f"takes no more trials, as its first {len(trials)} failed while others succeed elsewhere. They "
                    f"run again there. The first: {trials[0].reason}",
                )
                self._on_trial.setdefault(site, set()).update(trial.sequence for trial in trials)
                yield from self._failed.pop(site)

    def _clear(self, site: Site) -> None:
        self._cleared.add(site)
        for table in (self.benched, self._failed, self._on_trial):
            table.pop(site, None)
