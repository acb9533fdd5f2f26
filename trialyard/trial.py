"""The trial's side: get the parameters, report results.

    from trialyard import trial

    lr = trial.params().get("lr", 0.01)
    trial.report(step=epoch, loss=loss)  # on the way
    trial.report(loss=loss)              # the final result

Any process of the trial may call these. Run by hand, the parameters are empty and reports are printed.
This file is shipped to workers: standard library only, Python 3.8+, and no side effects on import.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

__all__ = ["output_dir", "params", "report"]

_RANK_VARIABLES = (
    "TRIALYARD_RANK",
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PROC_RANK",
    "LOCAL_RANK",
    "SLURM_PROCID",  # This comes last, as every process of a trial on Slurm inherits the value of its job.
)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def params() -> dict[str, Any]:
    """This trial's parameters."""
    loaded: dict[str, Any] = json.loads(os.environ.get("TRIALYARD_PARAMS") or "{}")
    # While this file is there, the runner takes it that parameters come only by the command. See runner/layout.py.
    unread = os.path.join(os.environ.get("NNI_SYS_DIR", os.devnull), "params-unread")
    if os.path.exists(unread):
        import contextlib

        with contextlib.suppress(OSError):
            os.unlink(unread)
    # JSON has neither tuples nor numbers as keys, so parameters with those come as a Python literal too.
    literal = os.environ.get("TRIALYARD_PARAMS_PYTHON")
    if literal:
        import ast

        written: dict[str, Any] = ast.literal_eval(literal)
        # If they differ, the script has set other parameters for this process.
        if json.loads(json.dumps(written)) == loaded:
            return written
    return loaded


def output_dir() -> str:
    """A folder of this trial's own, which a retry on the same machine finds again. By hand: the cwd."""
    return os.environ.get("TRIALYARD_OUTPUT_DIR") or os.getcwd()


def report(value: Any = None, /, *, step: Any = None, **metrics: Any) -> None:
    """Reports named numbers. Without `step` they are the trial's result; of several such, the last counts.

    `value` is a mapping of more of them, or a single number, which gets the name `default`.
    Numpy scalars and one-element arrays and tensors count as numbers; anything else raises TypeError.
    """
    if hasattr(value, "items"):
        metrics = {**value, **metrics}
        step = metrics.pop("step", step)
    elif value is not None:
        metrics["default"] = value
    if not metrics:
        raise TypeError("report() needs at least one number, as in report(loss=0.4)")
    _send(_numbers(metrics, "", keep_text=False), step)


def _numbers(metrics: Any, prefix: str, keep_text: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in metrics.items():
        name = f"{prefix}{key}"
        if hasattr(value, "items") and name != "default":
            values.update(_numbers(value, f"{name}.", keep_text))
            continue
        try:
            values[name] = _number(name, value)
        except TypeError:
            if not keep_text or name == "default":
                raise
            values[name] = str(value)
    return values


def _number(name: str, value: Any) -> float:
    if not isinstance(value, (str, bytes)):
        try:
            scalar = value.item() if hasattr(value, "item") else value
            if not isinstance(scalar, (str, bytes)):
                return float(scalar)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            pass
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise TypeError(
        f"cannot report {name!r}: expected one number, got {type(value).__name__}{shape}. "
        "Reduce it first, for example with float() or .mean()."
    )


def _rank(env: Mapping[str, str]) -> int:
    ranks = (env.get(name, "") for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0)


def _send(values: dict[str, Any], step: Any, once: bool = False) -> None:
    """With `once`, a final result stands whatever follows, as in NNI."""
    if step is not None:
        step = _number("step", step)
        step = int(step) if step.is_integer() else step
    if not os.environ.get("TRIALYARD_REPORTS"):
        print("trialyard:", json.dumps(values if step is None else {"step": step, **values}), flush=True)
        return
    _append({"step": step, "rank": _rank(os.environ), "values": values, "once": once})


def _append(record: dict[str, Any]) -> None:
    # One unbuffered append, so that records of many processes stay whole. The first newline ends the
    # remains of a writer that was killed.
    line = f"\n{json.dumps(record)}\n".encode()
    while not _appended(os.environ["TRIALYARD_REPORTS"], line):
        import time

        time.sleep(0.5)


def _appended(path: str, line: bytes) -> bool:
    """False on a full disk. The runner finds that out too, and has the user told."""
    try:
        with open(path, "ab", buffering=0) as file:
            return file.write(line) >= len(line) - 1  # Without its last newline it counts all the same.
    except OSError as error:
        import errno

        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return False
        raise
