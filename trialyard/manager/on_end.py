"""Runs the completion hook. One that fails is reported, and changes nothing about the run."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from trialyard.analysis import means
from trialyard.analysis.ranking import best_in
from trialyard.errors import InputError, TrialyardError
from trialyard.manager.ending import Conclusion
from trialyard.runner.secrets.masking import Masker
from trialyard.spec import command_secrets
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.spec.secrets import known_secrets, reveal_all
from trialyard.store.reader import Reader


def check(spec: Spec) -> None:
    """Checks the webhook's URL before the run, as a mistake would show only hours later."""
    if spec.on_end and spec.on_end.webhook:
        url = spec.on_end.webhook.reveal()
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            is_plain = url.isascii() and url.isprintable() and " " not in url and not parts.username
            if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return
        raise InputError("expected a URL such as https://host/path, with no login or spaces.", ("onEnd", "webhook"))


def run(spec: Spec, folder: Path, state: str, reason: str, notice: Callable[[str], None]) -> None:
    if not spec.on_end:
        return
    news = _news(spec, folder, state, reason)
    for key, act in (("command", _command), ("webhook", _webhook)):
        try:
            if getattr(spec.on_end, key):
                act(spec, news)
        except TrialyardError as error:
            notice(f"onEnd.{key} failed: {error}")


def _news(spec: Spec, folder: Path, state: str, reason: str) -> dict[str, Any]:
    experiment_id, counts, best = folder.name, {}, None
    with contextlib.suppress(TrialyardError), Reader(folder) as store:  # A damaged store may be why the run ended.
        experiment_id, counts = store.id, dict(store.counts())
        best = best_in(spec, store)
    summary = Conclusion(state, reason).summary.rstrip(".")
    text = f"Experiment {spec.experiment_name or experiment_id}: {state} ({summary})."
    if best:
        text += f" Best {spec.objective[0].metric}: {means.described(best)}, with {json.dumps(best.params)}."
    return {
        "id": experiment_id,
        "name": spec.experiment_name,
        "folder": str(folder),
        "state": state,
        "reason": reason,
        "trials": counts,
        "best": best and _brief(best),
        "text": text,  # what a chat service's webhook shows
    }


def _brief(best: Trial) -> dict[str, Any]:
    brief = {"id": best.id, "sequence": best.sequence, "params": best.params, "value": best.value}
    return brief | means.as_json(best.repeats)


def _command(spec: Spec, news: dict[str, Any]) -> None:
    """Its output goes to a file without a name first. A pipe would end whatever the command leaves running."""
    with contextlib.ExitStack() as stack:
        try:
            output = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # The run may have ended because the disk is full.
            output = stack.enter_context(open(os.devnull, "w+b"))
        stack.callback(_show_masked, output, Masker(known_secrets(spec).values))
        _run_command(spec, news, output)


def _show_masked(output: IO[bytes], masker: Masker) -> None:
    output.seek(0)
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:  # stdout is for data
        while chunk := output.read(1 << 16):
            stderr.write(masker.feed(chunk))
        stderr.write(masker.finish())


def _run_command(spec: Spec, news: dict[str, Any], output: IO[bytes]) -> None:
    assert spec.on_end and spec.on_end.command
    env = os.environ | {f"TRIALYARD_END_{key.upper()}": news[key] for key in ("id", "folder", "state", "text")}
    env |= reveal_all(command_secrets.variables(spec.on_end.command))
    try:
        process = subprocess.Popen(
            ["bash", "-c", command_secrets.for_worker(spec.on_end.command)],
            cwd=spec.trial_code_directory,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise TrialyardError(f"it could not start: {error}.") from None
    try:
        process.communicate(json.dumps(news).encode() + b"\n", spec.on_end.time_limit)
    except subprocess.TimeoutExpired:
        raise TrialyardError("it was ended, as it ran too long. Raise onEnd.timeLimit.") from None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        raise TrialyardError(f"it exited with {process.returncode}.")


def _webhook(spec: Spec, news: dict[str, Any]) -> None:
    """No message quotes the URL, which is often the credential itself."""
    import tenacity

    from trialyard import http_client

    assert spec.on_end and spec.on_end.webhook
    url, limit_s = spec.on_end.webhook.reveal(), spec.on_end.time_limit
    headers = {"Content-Type": "application/json", "User-Agent": "trialyard"}
    # A request that may have arrived is not sent again, or the message could appear twice.
    unsent = tenacity.retry_if_exception(lambda error: isinstance(error, http_client.NoReply) and not error.was_sent)
    retrying = tenacity.Retrying(
        retry=unsent | tenacity.retry_if_result(lambda reply: reply.status == 429 or reply.status >= 500),
        stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(limit_s),
        wait=tenacity.wait_exponential(0.5),
        retry_error_callback=lambda last: last.outcome and last.outcome.result(),
    )
    try:
        reply = retrying(http_client.request, "POST", url, headers, json.dumps(news).encode(), limit_s)
    except http_client.NoReply as error:
        raise TrialyardError(f"its server cannot be reached: {error}.") from None
    if reply.status >= 300:
        raise TrialyardError(f"its server answered {reply.status} {reply.reason}. Check the URL.")
