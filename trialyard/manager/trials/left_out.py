"""Notices a parameter that the command leaves out, and that the trial does not ask for either."""

from collections.abc import Sequence

from trialyard.errors import listed
from trialyard.spec.arguments import BRANCH_NAME
from trialyard.spec.command import Command
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.spec.space import flatten

# No runner can tell whether a trial has read its parameters in one of these ways.
_UNSEEN_WAYS = frozenset(["TRIALYARD_PARAMS", "TRIALYARD_PARAMS_PYTHON", "parameter.cfg", "get_next_parameter"])


class LeftOutParameters:
    """`mentions` is what provenance/mentions.py has found in the code."""

    def __init__(self, spec: Spec, mentions: Sequence[str] | None) -> None:
        self._spec = spec
        self._is_on = mentions is not None and _UNSEEN_WAYS.isdisjoint(mentions)
        self._watched: dict[int, list[str]] = {}  # by a trial's sequence, what its command leaves out
        self._settled: set[str] = set()

    def to_watch(self, trial: Trial, roles: Sequence[Command]) -> bool:
        """Whether the trial's runner is to say if it has asked for its parameters."""
        if not self._is_on or not (search := self._spec.search_of(trial)):
            return False
        names = set.intersection(*(set(role.left_out(trial.params)) for role in roles))
        if self._spec.is_suite:  # The values of its matrix may be meant for other keys than the command.
            names &= search.space.names()
        if unsettled := sorted(name for name in names - self._settled if not _is_a_label(name, trial)):
            self._watched[trial.sequence] = unsettled
        return bool(unsettled)

    def after(self, trial: Trial, was_read: bool) -> str | None:
        """For a trial that has run to its end. Each parameter is named only once."""
        names = [name for name in self._watched.pop(trial.sequence, []) if name not in self._settled]
        self._settled.update(names)
        if was_read or not names:
            return None
        return (
            f"The command leaves out {listed([repr(name) for name in names])}, trial {trial.sequence} did not ask for "
            "its parameters, and the code does not mention $TRIALYARD_PARAMS. What does not reach the script is not "
            f"tuned. Add {{{{{names[0]}}}}} or {{{{args:argparse}}}} to the command."
        )


def _is_a_label(name: str, trial: Trial) -> bool:
    """The name of a branch may serve only to group the parameters in it."""
    branch = name.removesuffix(BRANCH_NAME)
    return name.endswith(f".{BRANCH_NAME}") and sum(other.startswith(branch) for other in flatten(trial.params)) > 1
