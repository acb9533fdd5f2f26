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
from trialyard.manager.ending import Verdict
from trialyard.runner.secrets.masking import Masker
from trialyard.spec import command_secrets
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.spec.secrets import known_secrets, reveal_all
from trialyard.store.reader import Reader


def check(spec: Spec) -> None:
    """Before the run, as a mistake would show only hours later."""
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
    with contextlib.suppress(TrialyardError), Reader(folder) as store:  # the store may be why it ended
        experiment_id, counts = store.id, dict(store.counts())
        best = best_in(spec, store)
    text = (
        f"Experiment {spec.experiment_name or experiment_id}: {state} ({Verdict(state, reason).summary.rstrip('.')})."
    )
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
        except OSError:  # a full disk may be what it has to tell of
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
    import http.client
    import urllib.error
    import urllib.request

    import tenacity

    class Unredirected(urllib.request.HTTPRedirectHandler):
        """urllib would follow with a GET, and so lose the body without a word."""

        def redirect_request(self, *_: Any, **__: Any) -> None:
            return None

    def may_pass(error: BaseException) -> bool:
        if isinstance(error, urllib.error.HTTPError):
            return error.code == 429 or error.code >= 500
        return isinstance(error, urllib.error.URLError)  # it was not sent

    assert spec.on_end and spec.on_end.webhook
    limit_s = spec.on_end.time_limit
    headers = {"Content-Type": "application/json", "User-Agent": "trialyard"}
    request = urllib.request.Request(spec.on_end.webhook.reveal(), json.dumps(news).encode(), headers)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(limit_s),
        wait=tenacity.wait_exponential(0.5),
        reraise=True,
    )
    try:
        retrying(urllib.request.build_opener(Unredirected).open, request, timeout=limit_s).close()
    except urllib.error.HTTPError as error:
        raise TrialyardError(f"its server answered {error.code} {error.reason}. Check the URL.") from None
    except (OSError, http.client.HTTPException) as error:
        raise TrialyardError(f"its server cannot be reached: {getattr(error, 'reason', error)}.") from None
