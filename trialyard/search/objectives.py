"""Gives each objective its direction, or refuses it. A direction is never guessed."""

from collections.abc import Sequence

from trialyard import wording
from trialyard.errors import InputError, Key, dotted
from trialyard.spec.search import UNNAMED, Algorithm, Mode, Objective


class NoDirection(InputError):
    """Nothing says which way an objective goes, or what is said conflicts.

    `path` is where `--set` finds the objectives.
    """

    def __init__(self, cause: str, objectives: Sequence[Objective], index: int, path: Key = ("objective",)) -> None:
        self.cause = cause
        self._objectives, self._index = objectives, index
        objective = objectives[index]
        if len(objectives) > 1:
            line, setting = f"`mode: minimize` to '{objective.metric}'", dotted((*path, str(index), "mode"))
        else:
            line, setting = f"`objective: {objective.as_line('minimize')}`", dotted((*path, "mode"))
        if not wording.current().has_keywords:
            as_setting = wording.current().settings({setting: "minimize"})
            fix = f"Add {line}, or pass {as_setting}. If higher is better, write maximize."
        elif len(objectives) > 1:
            fix = 'Give it as {"metric": ..., "mode": "minimize"}, or with "maximize".'
        else:
            fix = 'Pass mode="minimize" or mode="maximize".'
        super().__init__(f"{cause} {fix}", ("objective", index))

    def at(self, path: Key) -> "NoDirection":
        """The same refusal for objectives that are written elsewhere, as in a suite's entry."""
        return NoDirection(self.cause, self._objectives, self._index, path)


def directed(
    objectives: Sequence[Objective], algorithms: Sequence[Algorithm], convention: Mode | None, notices: list[str]
) -> list[Objective]:
    """`algorithms` are the tuner, and then the assessor if there is one. `convention` is the direction that the unnamed
    metric has with that tuner in NNI."""
    objectives = objectives or [Objective()]
    stating = [algorithm for algorithm in algorithms if algorithm.stated_mode]
    result: list[Objective] = []
    for index, objective in enumerate(objectives):
        if any(objective.metric == other.metric for other in result):
            raise InputError(f"'{objective.metric}' is listed twice. Remove one.", ("objective", index))
        mode = objective.mode
        # An algorithm has one direction, which is that of the first objective.
        if mode is None and index == 0 and stating:
            mode = _from_algorithms(objectives, stating, notices)
        if mode is None:
            mode = convention if objective.metric == UNNAMED else objective.mode_by_name
        if mode is None:
            raise NoDirection(why_unknown(objective), objectives, index)
        result.append(objective.model_copy(update={"mode": mode}))
    for algorithm in stating:
        if algorithm.stated_mode != result[0].mode:
            notices.append(
                f"{algorithm.name} has optimize_mode {algorithm.stated_mode}, but follows the experiment's direction: "
                f"{result[0].mode}. Set {wording.current().key('objective.mode')} to change it."
            )
    return result


def _from_algorithms(objectives: Sequence[Objective], stating: Sequence[Algorithm], notices: list[str]) -> Mode | None:
    objective, mode = objectives[0], stating[0].stated_mode
    said = " and ".join(f"{algorithm.name} has optimize_mode {algorithm.stated_mode}" for algorithm in stating)
    # NNI accepts a tuner and an assessor that disagree, so for its unnamed metric the tuner decides.
    if stating[-1].stated_mode != mode and objective.metric != UNNAMED:
        raise NoDirection(f"{said}, so the direction of '{objective.metric}' is unclear.", objectives, 0)
    if objective.mode_by_name not in (None, mode):
        doubt = f"{said}, but a metric called '{objective.metric}' is usually one to {objective.mode_by_name}."
        if len(objectives) > 1:  # it may have been meant for another of them
            raise NoDirection(doubt, objectives, 0)
        key = wording.current().key("objective.mode")
        notices.append(f"{doubt} The stated direction is used. Set {key} to change it.")
    return mode


def why_unknown(objective: Objective) -> str:
    if objective.metric == UNNAMED:
        return "nothing says whether a lower or a higher result is better."
    return f"the name '{objective.metric}' does not tell whether lower or higher is better."
