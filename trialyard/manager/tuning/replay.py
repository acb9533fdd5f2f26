"""`run --replay`: another experiment's parameters again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trialyard.errors import InputError
from trialyard.manager.trials.commands import CommandBuilder
from trialyard.spec import literals
from trialyard.spec.load import Loaded
from trialyard.spec.node import COMMAND_LINE
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.store import home
from trialyard.store.reader import Reader


class Replay:
    """Another experiment's parameters, in their order. None is stopped early, so that all can be compared."""

    def __init__(self, proposals: Sequence[Proposal]) -> None:
        self._proposals = proposals
        self._seen: set[int] = set()

    def observe(self, trial: Trial) -> None:
        self._seen.add(trial.sequence)

    def suggest(self) -> Proposal | Wait | Done:
        if len(self._seen) < len(self._proposals):
            return self._proposals[len(self._seen)]
        return Done("every trial has been replayed")

    def should_stop(self, trial: Trial) -> str | None:
        return None


def for_replay(loaded: Loaded, rows: list[dict[str, Any]], name: str) -> Loaded:
    """All of them are run, whatever budget the file has. One from `--set` is meant, though."""
    spec, budget = loaded.spec, loaded.root.get("maxTrialNumber")
    settings = [literals.unmarked(row["params"]) for row in rows]
    commands = CommandBuilder(spec, "")
    if refusal := next(filter(None, map(commands.refusal, settings)), None):
        raise InputError(f"--replay {name}: {refusal}")
    if lacking := next(filter(None, map(commands.lacking, settings)), None):
        raise InputError(f"--replay {name}: the command needs {{{{{lacking}}}}}, which its trials do not have.")
    if "save_checkpoint_dir" in settings[0]:
        raise InputError(f"--replay {name}: PBT's trials would overwrite its checkpoints. Run it anew with its seed.")
    if not (budget and budget.file == COMMAND_LINE):
        spec = spec.model_copy(update={"max_trial_number": len(settings)})
    notice = f"The parameters are those of {name}'s {len(settings)} trials, not the tuner's."
    if outside := sum(spec.space.point(params) is None for params in settings):
        notice += f" {outside} of them lie outside this file's search space."
    return replace(loaded, spec=spec, notices=[*loaded.notices, notice])


def replay_facts(name: str) -> dict[str, Any]:
    with Reader(home.find(name)) as store:
        searched = (trial for trial in store.trials() if trial.confirms is None)
        rows = [{"params": literals.marked(trial.params), "repeat": trial.repeat} for trial in searched]
        if not rows:
            raise InputError(f"--replay {name}: that experiment has no trials.")
        return {"replay": rows, "replayOf": store.fact("replayOf") or store.fact("uid")}
