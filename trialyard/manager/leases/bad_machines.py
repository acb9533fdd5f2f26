"""Finds a machine on which trials fail for reasons of its own, such as a missing package."""

from collections.abc import Iterator

from trialyard.spec.records import State, Trial

Machine = tuple[str, str]  # The names of a service and of one of its places.

FAILURES = 3


class BadMachines:
    """Stops using a machine whose first three trials failed while another machine gives results.

    It may only have been unlucky with their parameters, so they are run again elsewhere. If each fails there too, the
    machine is used again.
    """

    def __init__(self) -> None:
        self.reasons: dict[Machine, str] = {}  # For each machine that is not to be used.
        self._good: set[Machine] = set()
        self._failed: dict[Machine, list[Trial]] = {}
        self._run_again: dict[Machine, set[int]] = {}

    def record(self, trial: Trial, place: str) -> None:
        machine = (str(trial.service), place)
        if trial.values:
            self._mark_good(machine)
        elif trial.state is State.FAILED:
            failed_before_on = [other for other, trials in self._run_again.items() if trial.sequence in trials]
            for other in failed_before_on:
                self._run_again[other].remove(trial.sequence)
                if not self._run_again[other]:
                    self._mark_good(other)
            if machine not in self._good and not failed_before_on:
                self._failed.setdefault(machine, []).append(trial)

    def to_run_again(self) -> Iterator[Trial]:
        """Adds the machines that have failed often enough to `reasons`, and gives the trials that failed on them."""
        for machine, trials in list(self._failed.items()) if self._good else ():
            if len(trials) >= FAILURES or machine in self.reasons:
                self.reasons.setdefault(
                    machine,
                    f"takes no more trials, as its first {len(trials)} failed while others succeed elsewhere. They "
                    f"run again there. The first: {trials[0].reason}",
                )
                self._run_again.setdefault(machine, set()).update(trial.sequence for trial in trials)
                yield from self._failed.pop(machine)

    def _mark_good(self, machine: Machine) -> None:
        self._good.add(machine)
        for table in (self.reasons, self._failed, self._run_again):
            table.pop(machine, None)
