"""The key `mlflow`: the tracking server that gets a run for each trial."""

import contextlib
import re

from pydantic import Field, field_validator

from trialyard.errors import InputError
from trialyard.runner.secrets import secret_forms
from trialyard.spec.base import Block
from trialyard.spec.secrets import SECRET_NAME, VARIABLE, Secret
from trialyard.spec.values import Seconds

URI_VARIABLE = "MLFLOW_TRACKING_URI"
# A database's URL may name its user alone. In any other place, what stands before an @ may be a password or a token.
_LOGIN = re.compile(r"^https?://[^/]*@|://[^/]*:.*@")


class Mlflow(Block):
    uri: Secret | str = Field(
        default_factory=lambda: Secret(f"${{env:{URI_VARIABLE}}}"),
        validate_default=True,
        description=f"The tracking server or database. Default: ${URI_VARIABLE}.",
    )
    experiment: str | None = Field(
        None, min_length=1, max_length=500, description="Created if it is new. Default: experimentName, or trialyard."
    )
    time_limit: Seconds = Field(30, description="The longest that the end of a run waits for what is still unsent.")

    @field_validator("uri")
    @classmethod
    def _secret_only_with_a_login(cls, uri: Secret | str) -> Secret | str:
        """A bare address is stored even if it came from a variable, so that a resume goes to the same server."""
        if isinstance(uri, str):
            if _has_login(uri):
                raise InputError("it holds a login, which would be stored. Put it in a variable: ${env:NAME}.")
            return uri
        variables = VARIABLE.findall(uri.origin)
        if variables and not any(map(SECRET_NAME.search, variables)):
            with contextlib.suppress(InputError):  # A variable that is not set is refused when the run starts.
                if not _has_login(address := uri.reveal()):
                    return address
        return uri

    def address(self) -> str:
        """The URI in full, with any password that it holds."""
        return self.uri.reveal() if isinstance(self.uri, Secret) else self.uri


def _has_login(uri: str) -> bool:
    return bool(_LOGIN.search(uri) or secret_forms.found_in(uri))
