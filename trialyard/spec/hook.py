"""The key `onEnd`: a command to run and a webhook to call when a run ends."""

from typing import Self

from pydantic import Field, model_validator

from trialyard.errors import InputError
from trialyard.spec.base import Block
from trialyard.spec.command_secrets import ShellText
from trialyard.spec.secrets import Secret
from trialyard.spec.values import Seconds


class Hook(Block):
    command: ShellText | None = Field(None, description="Run by bash on the manager's machine, with JSON on its stdin.")
    webhook: Secret | None = Field(None, description="A URL that gets the same JSON by POST. It is kept as a secret.")
    time_limit: Seconds = Field(60, description="For each of them.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.command or self.webhook):
            raise InputError("give it a command, a webhook or both.")
        return self
