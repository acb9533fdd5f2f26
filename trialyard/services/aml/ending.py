"""Sees to it that a job has ended."""

import time
from typing import TYPE_CHECKING

from trialyard.services.aml.states import ENDED
from trialyard.services.base import ServiceError

if TYPE_CHECKING:
    from trialyard.services.aml.api import Api, Job

CANCEL_S = 600.0


def await_job(api: "Api", name: str, patience_s: float) -> "Job | None":
    deadline, pause = time.monotonic() + patience_s, 0.2
    while not (job := api.job(name)) and time.monotonic() < deadline:
        time.sleep(pause := min(1.5 * pause, 3))
    return job


def end_job(api: "Api", name: str, patience_s: float) -> None:
    """Cancels a job unless it ends by itself within `patience_s`, and waits for its end."""
    began, pause = time.monotonic(), 0.1
    cancel_at = began + patience_s
    while (job := api.job(name)) and job.status not in ENDED:
        if time.monotonic() > began + CANCEL_S:
            raise ServiceError(f"the job {name} is still {job.status}, though it was cancelled. See it in the Studio.")
        if time.monotonic() >= cancel_at and job.status != "CancelRequested":
            cancel_at = time.monotonic() + 30
            try:
                api.cancel(name)
            except ServiceError as error:
                if getattr(error, "status", 0) not in (400, 404, 409):  # these: it has just ended
                    raise
        time.sleep(pause := min(1.5 * pause, 5))
