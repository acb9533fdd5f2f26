"""`python -m trialyard.models NAME [--flag value]...`"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import sys
from typing import Any

from trialyard import trial
from trialyard.models import catalog
from trialyard.models.devices import Wanted
from trialyard.models.errors import Refused, Skipped
from trialyard.models.measure import Runtime, measure
from trialyard.models.world import World

_FRAMEWORKS = {"torch": ("pytorch", "models"), "jax": ("xla", "xla")}  # our package for it, and the extra
_NO_MEMORY = "out of memory|can't allocate memory|RESOURCE_EXHAUSTED"


def main(argv: list[str]) -> int:
    flags = vars(_parser().parse_args(argv))
    name = flags.pop("model")
    try:
        _run(name, _settings(name, flags))
    except Refused as error:
        _say(f"error: {error}")
        return error.code
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m trialyard.models", description="Runs a benchmark on synthetic data.")
    commands = parser.add_subparsers(dest="model", required=True, metavar="NAME")
    for name, model in catalog.MODELS.items():
        command = commands.add_parser(name, help=model.help, description=model.help, allow_abbrev=False)
        for key, parameter in model.parameters.items():
            command.add_argument(
                *dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"]),
                default=argparse.SUPPRESS,
                metavar="|".join(parameter.choices) or ("NAME" if isinstance(parameter.default, str) else "N"),
                help=parameter.help + (f" (default: {parameter.default})" if parameter.default else ""),
            )
    return parser


def _settings(name: str, flags: dict[str, Any]) -> dict[str, Any]:
    """The trial's parameters win over flags, so that a result always belongs to them."""
    params = {key.replace("-", "_"): value for key, value in trial.params().items()}
    known = catalog.MODELS[name].parameters
    if unused := [key for key in params if key not in known]:
        _say(f"{name} does not use the parameters {', '.join(unused)}")
    try:
        return catalog.check(name, {**flags, **{key: params[key] for key in params if key in known}})
    except ValueError as error:
        raise Refused(str(error), 2) from None


def _run(name: str, settings: dict[str, Any]) -> None:
    wanted = Wanted.of(settings)
    runtime = _start(settings.get("framework", "torch"), wanted)
    wanted.check(runtime.found)
    results: dict[str, Any]
    try:
        results = measure(runtime, runtime.workload(name, settings), settings)
    except Skipped as reason:
        results = {"skipped": str(reason)}
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
            raise
        raise Refused(f"{runtime.found.name} is out of memory: lower batch_size or the size. {error}") from None
    if runtime.reports:
        if "tflops" in results and "mfu" not in results:
            _say(f"no MFU: the {settings['precision']} peak of {runtime.found.name} is not known. Set peak_tflops")
        trial._send({**results, "info/device": str(runtime.found), "info/framework": runtime.version}, None)
    runtime.close()  # not after an error: it waits for the other ranks


def _start(framework: str, wanted: Wanted) -> Runtime:
    if framework == "auto":
        has_tpu = wanted.kind == "auto" and all(map(importlib.util.find_spec, ("jax", "libtpu")))
        framework = "jax" if wanted.kind == "tpu" or has_tpu else "torch"
    if framework == "torch" and wanted.kind == "tpu":
        raise Refused("a TPU is reached through JAX, for which there are resnet50, resnet101 and dlrm", 2)
    package, extra = _FRAMEWORKS[framework]
    world = World.of(os.environ)
    try:
        module = importlib.import_module(f"trialyard.models.{package}.runtime")
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        needed = "'jax[tpu]'" if wanted.kind == "tpu" else framework
        raise Refused(
            f"{sys.executable} has no {framework}. On that machine or in its image, run: pip install {needed} "
            f"(Trialyard's extra `{extra}` has it)",
            2,
        ) from None
    runtime: Runtime = module.Runtime(wanted, world)
    return runtime


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
