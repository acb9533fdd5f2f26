"""Finds out from what a trial did whether a file that looks like an earlier run's result really is one.

A name cannot tell a pretrained `model.pt` from one that the script would resume from. But a script writes the file that
it resumes from, and only reads its input.
"""

from __future__ import annotations

import os
import re
import time
from typing import TYPE_CHECKING, Collection, Mapping

from trialyard.runner.code import earlier_results
from trialyard.runner.code.kept_code import START_UP_S
from trialyard.runner.code.survey import folders_above
from trialyard.runner.protocol import FileRole

if TYPE_CHECKING:
    from trialyard.runner.attempt.attempt import Attempt

_NUMBER = re.compile(r"\d+(\.\d+)?")


def inputs(roles: Mapping[str, FileRole]) -> list[str]:
    return sorted(name for name, role in roles.items() if role != "result")


def looked_for(left_out: Collection[str], missed: Mapping[str, float], before: float | None) -> list[str]:
    """The files and folders that were left out, and that the trial had asked for by then.

    `missed` has the time at which it asked for each path that it did not find.
    """
    early = [name for name, at in missed.items() if before is None or at < before]
    with_folders = {folder[1:] for name in early for folder in [f"/{name}", *folders_above(f"/{name}")]}
    return sorted(with_folders.intersection(left_out))


def shown_by(
    attempt: Attempt, left_out: Collection[str], wanted: Collection[str], written: Collection[str]
) -> dict[str, FileRole]:
    """What an attempt that has ended adds to the roles that it began with. `wanted` is what it looked for."""
    known = attempt.order.get("fileRoles", {})
    # Writing epoch-4.pt shows that epoch-3.pt is a result too.
    made = {_NUMBER.sub("0", path[1:]) for name in written for path in [f"/{name}", *folders_above(f"/{name}")]}
    unknown = [name for name in left_out if name not in known]
    roles: dict[str, FileRole] = {name: "result" for name in unknown if _NUMBER.sub("0", name) in made}
    roles.update({name: "result" for name, role in known.items() if role == "optional" and name in written})
    unknown = [name for name in unknown if name not in roles]
    if attempt.cause != "exit":
        return roles
    if attempt.code:
        roles.update(dict.fromkeys(_failed_without(attempt, unknown), "required"))
    elif not attempt.has_diverged:  # One that has diverged may just never have saved its model.
        names = [name for name in wanted if name in unknown and not earlier_results.is_to_resume_from(name)]
        roles.update(dict.fromkeys(names, "optional"))
    return roles


def _failed_without(attempt: Attempt, names: Collection[str]) -> list[str]:
    """A trial that has trained may be missing its own best model, and the user's must not stand in for that."""
    if attempt.first_report_at is not None or time.monotonic() - attempt.began > START_UP_S:
        return []
    named = earlier_results.named_in_error(attempt.output.error_tail.decode(errors="replace"), names)
    return [name for name in named if "best" not in os.path.basename(name).lower() or name in attempt.order["command"]]
