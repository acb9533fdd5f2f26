"""The one door through which a platform's API is called."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

TIMEOUT_S = 30.0  # for one request
PATIENCE_S = 120.0  # for all the tries of one call

T = TypeVar("T")


def call(
    step: str,
    request: Callable[[], T],
    passing: Callable[[Exception], bool],
    *,
    patience_s: float = PATIENCE_S,
    given_up: Callable[[], bool] = lambda: False,
) -> T:
    """Repeats `request`, with back-off, while its error is `passing`. The last error is raised as it is.

    `request` sets its own time-out, and is safe to repeat after a lost reply. `step` names it, such as "create".
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and passing(error)),
        wait=tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.25),
        stop=lambda state: given_up() or (state.seconds_since_start or 0) >= patience_s,
        reraise=True,
    )
    result: T = retrying(send, step, request)
    return result


def send(step: str, request: Callable[[], T]) -> T:
    """One try. The crash tests kill the manager here."""
    return request()
