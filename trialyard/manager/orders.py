"""The commands that runners are sent."""

from functools import cached_property

from trialyard.errors import Key
from trialyard.manager.tenancy import Message, Tenancy
from trialyard.search.source import added_parameters
from trialyard.spec.command import Command
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Params, Trial

SOON_S = 30  # for an idle runner to wait for a manager, where its spool outlives it
ORPHAN_S = 3600  # and where it does not


def commands(spec: Spec) -> dict[str, list[Command]]:
    """Per service, a command for each role. Raises InputError for a bad placeholder."""
    names = spec.space.names() | added_parameters(spec)
    found: dict[str, list[Command]] = {}
    for index, section in enumerate(spec.services):
        for own in section.role_commands():
            text = own or section.trial_command or ""
            key: Key = ("trainingService", index) if own else ("trainingService", index, "trialCommand")
            command = Command(text, names, ("trialCommand",) if text == spec.trial_command else key)
            found.setdefault(str(section.name), []).append(command)
    return found


class Orders:
    def __init__(self, spec: Spec, experiment_id: str) -> None:
        self.spec = spec
        self._id = experiment_id

    @cached_property
    def _commands(self) -> dict[str, list[Command]]:
        return commands(self.spec)

    @cached_property
    def _needed(self) -> list[str]:
        """The top-level parameters that placeholders read, and that every point of the space has."""
        used = {name for roles in self._commands.values() for command in roles for name in command.names}
        always = self.spec.search_space.keys() & self.spec.space.names() | added_parameters(self.spec)
        return sorted(top for top in always if any(name == top or name.startswith(f"{top}.") for name in used))

    def lacking(self, params: Params) -> str | None:
        """A parameter that the command needs, in those of a trial from another search space."""
        return next((name for name in self._needed if name not in params), None)

    def configure(self, tenancy: Tenancy, node: int) -> Message:
        place, section = tenancy.place, tenancy.service.section
        assert place
        return {
            "type": "configure",
            "experiment": self._id,
            "node": node,
            "nodes": tenancy.lease.nodes,
            "once": place.once and node == 0,  # the platform would take a helper's exit for the trial's end
            "orphanTimeout": section.orphan_timeout or (SOON_S if place.spool_survives else ORPHAN_S),
            "metrics": [source.to_json() for source in self.spec.metrics],
            "maxLogBytes": self.spec.max_log_size << 20,
            "cwd": ".",
            "env": {},
            "gpus": {"count": section.trial_gpu_number},
            **place.settings,
        }

    def start(self, trial: Trial, tenancy: Tenancy, node: int) -> Message:
        """For the trial's latest attempt."""
        roles = self._commands[tenancy.lease.service]
        return {
            "type": "start",
            "attempt": f"{trial.id}.{trial.attempts}",
            "trial": trial.id,
            "number": trial.attempts,
            "sequence": trial.sequence,
            "repeat": trial.repeat,
            "params": trial.params,
            "command": roles[min(node, len(roles) - 1)].render(trial.params),
            "limit": self.spec.max_trial_duration,
        }

    def limit(self) -> Message:
        return {"type": "limit", "limit": self.spec.max_trial_duration, "slots": self.spec.trial_concurrency}


def stop_order(attempt_id: str) -> Message:
    return {"type": "stop", "attempt": attempt_id}


def meet_order(attempt: Attempt) -> Message:
    """Where node 0 waits for the other nodes of an attempt with a launch mode."""
    return {"type": "meet", "attempt": attempt.id, "at": attempt.progress["meeting"]}
