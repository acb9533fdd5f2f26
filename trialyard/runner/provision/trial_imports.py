"""For `doctor`: finds the Python programs in a trial's command, and has their imports tried as a trial would."""

from __future__ import annotations

import itertools
import json
import os
import re
import shlex
import subprocess
from typing import Any, Iterator, Mapping, NamedTuple

from trialyard.runner import doctor
from trialyard.runner.attempt.environment import search_path
from trialyard.runner.provision import environments, import_probe
from trialyard.runner.provision.cache import Cache, explain
from trialyard.runner.provision.progress import Failure, Progress
from trialyard.runner.secrets import masking

IMPORT_S = 300.0
_PYTHON = re.compile(r"python[\d.]*")
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")  # They run a script with the Python that they belong to.
_HARMLESS = ("echo", "mkdir", "set", "true", "date", "hostname", "nvidia-smi")  # They change no later import.
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class Call(NamedTuple):
    """A Python program that the command runs."""

    python: str
    kind: str  # "script" or "module"
    target: str
    cwd: str  # Relative to the code directory.
    env: dict[str, str]  # What the command sets for it, with variables yet to be expanded.


class _FilesNeeded(Exception):
    """Its argument is the digests of the file sets."""


def calls_in(command: str) -> list[Call]:
    """Up to the first step that could change the environment in a way that we cannot follow, such as `source`."""
    found, cwd, exported = [], ".", {}
    for words in _steps(command):
        is_export, words = words[0] == "export", words[words[0] in ("export", "exec", "env", "time") :]
        assignments = list(itertools.takewhile(_ASSIGNMENT.fullmatch, words))
        words, env = words[len(assignments) :], dict(one.split("=", 1) for one in assignments)
        if is_export or not words:
            exported.update(env)
        elif words[0] == "cd" and len(words) == 2:
            cwd = os.path.join(cwd, words[1])
        elif program := _program(words):
            found.append(Call(*program, cwd, {**exported, **env}))
        elif words[0] not in _HARMLESS:
            break
    return [call for call in found if not re.search(r"[$`]|\{\{", call.python + call.target + call.cwd)]


def try_imports(
    root: str, bundle: str, command: str, settings: Mapping[str, Any], secrets: Mapping[str, str]
) -> dict[str, Any]:
    """Builds the environment first, if there is to be one. `settings` are those of `Configure`.

    The answer has `awaits`, the file sets to send before asking again; or `failure`; or the probes' `messages`,
    with the row about the `command`.
    """
    code = os.path.join(root, os.path.expanduser(settings["cwd"]))
    env = {**os.environ, **settings["env"], **secrets}
    env["PATH"] = search_path(env, settings.get("fallbackPath"), bundle)
    provision = settings.get("provision")
    try:
        if provision and provision["requirements"]:
            cache, progress = Cache(root, provision["cache"]), Progress(_never_wait)
            builder = environments.Builder(cache, provision["requirements"], code, env, progress)
            env = environments.activated(env, builder.environments(root))
    except _FilesNeeded as needed:
        return {"awaits": needed.args[0]}
    except Failure as failure:
        return {"failure": str(failure)}
    except OSError as error:
        return {"failure": explain(error)}
    messages = [message for call in calls_in(command) for message in _probe(call, code, bundle, env)]
    return {"messages": messages, "command": doctor.program(command, env["PATH"])}


def _never_wait(_: str, awaited: list[str]) -> None:
    if awaited:
        raise _FilesNeeded(awaited)


def _steps(command: str) -> Iterator[list[str]]:
    text = re.sub(r"\{\{.*?\}\}", "{{}}", command).replace("\\\n", " ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        return
    for is_separator, step in itertools.groupby(words, lambda word: bool(word) and not word.strip("();&|\n")):
        if not is_separator:
            yield list(step)


def _program(words: list[str]) -> tuple[str, str, str] | None:
    """The interpreter, the kind and the target."""
    name = os.path.basename(words[0])
    script = next((word for word in words[1:] if word.endswith(".py")), None)
    if words[0] in _LAUNCHERS and script:
        return "python", "script", script
    if not _PYTHON.fullmatch(name):
        return None
    for before, word in zip(words, words[1:]):
        if word == "-c":
            return None
        if before == "-m":
            is_launcher = word.startswith("torch.distributed.") and script
            return (words[0], "script", str(script)) if is_launcher else (words[0], "module", word)
        if not word.startswith("-") and before not in ("-W", "-X"):
            return words[0], "script", word
    return None


def _probe(call: Call, code: str, bundle: str, env: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    cwd = os.path.join(code, os.path.expanduser(call.cwd))
    env = {**env, "PWD": cwd, "PYTHONPATH": os.pathsep.join(filter(None, [bundle, env.get("PYTHONPATH")]))}
    env.update({name: _expanded(value, env) for name, value in call.env.items()})
    secrets = masking.of_environment(env)
    argv = [os.path.expanduser(call.python), import_probe.__file__, call.kind, call.target]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, timeout=IMPORT_S, **streams)
        output, ending = done.stdout, f"ended Python with code {done.returncode}"
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"has not ended after {IMPORT_S:g} s"
    except OSError as error:
        yield {"unreadable": f"{error.filename}: {error.strerror}"}
        return
    lines = output.decode(errors="replace").splitlines()
    messages = [json.loads(line[len(import_probe.MARK) :]) for line in lines if line.startswith(import_probe.MARK)]
    if not messages:
        messages.append({"unreadable": " ".join(lines[-3:])})
    elif "trying" in messages[-1]:
        messages.append({"module": messages[-1]["trying"], "where": call.target, "error": f"its import {ending}"})
    for message in messages:
        yield {key: secrets.quoted(value)[:400] if isinstance(value, str) else value for key, value in message.items()}


def _expanded(value: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda found: env.get(found[1] or found[2], ""), value)
