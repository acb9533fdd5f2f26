"""`--set objective.metric=...`: a direction that was meant for one metric must not pass to another unnoticed."""

from collections.abc import Mapping, Sequence
from typing import Any

from trialyard import wording
from trialyard.errors import InputError
from trialyard.spec.experiment import Spec
from trialyard.spec.node import COMMAND_LINE, Node
from trialyard.spec.search import Mode, Objective


def with_stored_modes(spec: Spec, root: Node, stored: Sequence[Mapping[str, Any]]) -> Spec:
    """Each metric keeps the direction that it ran with, unless `--set` gives another.

    A new metric inherits no direction, as the store does not record whether the user stated the old one.
    """
    modes = {objective["metric"]: objective.get("mode") for objective in stored}
    objectives = []
    for index, objective in enumerate(spec.objective or [Objective()]):
        given = objective.mode and _is_set(root, index, "mode")
        objectives.append(objective if given else objective.model_copy(update={"mode": modes.get(objective.metric)}))
    return spec.model_copy(update={"objective": objectives})


def check_inherited_modes(spec: Spec, root: Node) -> None:
    """Refuses `--set objective.metric=loss` where the file says `maximize`, and the other way round."""
    for index, objective in enumerate(spec.objective):
        if not _is_set(root, index, "metric"):
            continue
        if objective.mode and _is_set(root, index, "mode"):
            continue
        inherited = objective.mode or (_written_for_algorithms(spec, root) if index == 0 else None)
        if inherited and objective.mode_by_name not in (None, inherited):
            key = "objective.mode" if len(spec.objective) == 1 else f"objective.{index}.mode"
            setting = wording.current().settings({key: str(objective.mode_by_name)})
            raise InputError(
                f"the experiment says to {inherited}, but a metric called '{objective.metric}' is usually one to "
                f"{objective.mode_by_name}. Add {setting}, or ={inherited} if you mean it.",
                ("objective", index, "metric"),
            )


def _written_for_algorithms(spec: Spec, root: Node) -> Mode | None:
    """The `optimize_mode` that was there before `--set`."""
    block = "tuner" if spec.tuner.stated_mode else "assessor"
    is_set = root.nearest((block, "classArgs", "optimize_mode"))[0].file == COMMAND_LINE
    return None if is_set else spec.stated_mode


def _is_set(root: Node, index: int, key: str) -> bool:
    """Whether that key of an objective comes from `--set`."""
    return root.nearest(("objective", index, key))[0].file == COMMAND_LINE
