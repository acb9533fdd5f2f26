"""The built-in models and their parameters. It imports nothing heavy, so that files can be checked anywhere."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Parameter(NamedTuple):
    """Its type is that of its default."""

    default: str | int | float
    help: str
    choices: tuple[str, ...] = ()
    least: int = 0


class Model(NamedTuple):
    help: str
    parameters: dict[str, Parameter]


def _choice(help: str, *choices: str) -> Parameter:
    return Parameter(choices[0], help, choices)


_COMMON = {
    "device": _choice("the kind of device; finding another fails the trial", "auto", "cpu", "cuda"),
    "accelerator": Parameter("", "the chip that must be found, such as H100, a3mega or v5p-8"),
    "devices": Parameter(0, "how many devices must take part; 0 is any number"),
    "warmup": Parameter(5, "steps that are not measured", least=1),
    "steps": Parameter(50, "measured steps", least=1),
    "duration": Parameter(0.0, "seconds after which measuring ends early; 0 is no limit"),
}
_ARITHMETIC = {
    **_COMMON,
    "precision": _choice("the number format of matrix products", "fp32", "fp16", "bf16", "fp8"),
    "peak_tflops": Parameter(0.0, "one device's peak at this precision, for MFU; 0 looks it up"),
    "seed": Parameter(0, "for the weights and the data"),
}
_NETWORK = {
    **_ARITHMETIC,
    "action": _choice("what a step does", "train", "inference"),
    "batch_size": Parameter(32, "samples per device and step", least=1),
    "lr": Parameter(0.01, "the learning rate"),
}
_XLA = {
    **_NETWORK,
    "framework": _choice(
        "auto is jax for a TPU, or where jax[tpu] is installed, and else torch", "auto", "torch", "jax"
    ),
    "device": _COMMON["device"]._replace(choices=("auto", "cpu", "cuda", "tpu")),
    "size": _choice("tiny is for tests and laptops", "full", "tiny"),
}
_RESNET = {**_XLA, "image_size": Parameter(0, "an image's side in pixels; 0 is 224, or 32 when tiny")}
_DLRM = {
    **_XLA,
    "batch_size": _NETWORK["batch_size"]._replace(default=1024),
    "interaction": _choice("how features are crossed", "dot", "dcn"),
    "embedding_dim": Parameter(0, "an embedding's width; 0 is 8 for dot and 128 for dcn, or 8 when tiny"),
    "rows": Parameter(0, "rows in each of the 26 tables; 0 is 100000, or 100 when tiny"),
}
_DECODER = {
    **_NETWORK,
    "batch_size": _NETWORK["batch_size"]._replace(default=1),
    "lr": _NETWORK["lr"]._replace(default=0.0003),
    "seq_len": Parameter(0, "tokens per sample; 0 is 8192, or 32 when tiny"),
    "layers": Parameter(0, "how many layers; 0 is all of that size"),
    "parallel": _choice("ddp copies the model to each rank, and fsdp divides it among them", "ddp", "fsdp"),
    "activations": _choice("recompute trades time for memory", "keep", "recompute"),
}
_MATMUL = {
    **_ARITHMETIC,
    "size": _choice("full is 12288 x 12288 times 12288 x 16000; tiny is for tests and laptops", "full", "tiny"),
    "mode": _choice("how the ranks' parts of the product are joined", "all-reduce", "all-gather"),
    **{side: Parameter(0, f"the side {side} of (m x k)(k x n); 0 is that of the size") for side in "mkn"},
}

MODELS = {
    "resnet50": Model("ResNet-50 v1.5", _RESNET),
    "resnet101": Model("ResNet-101 v1.5", _RESNET),
    "dlrm": Model("DLRM, with dot or DCN interaction", _DLRM),
    "llama": Model(
        "a decoder with the sizes of Llama 3.1",
        {**_DECODER, "size": _choice("tiny is for tests and laptops", "8b", "70b", "405b", "tiny")},
    ),
    "mixtral": Model(
        "a mixture of experts with the size of Mixtral",
        {**_DECODER, "size": _choice("tiny is for tests and laptops", "8x7b", "tiny")},
    ),
    "kernel-launch": Model(
        "the cost of starting a kernel that does next to nothing",
        {**_COMMON, "launches": Parameter(1000, "kernels per step", least=1)},
    ),
    "sharded-matmul": Model("a matrix product divided among the ranks", _MATMUL),
}


def check(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a model's settings: `given` in the right types, over the defaults. Raises ValueError, with the fix."""
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}. {_hint(name, MODELS)}")
    parameters = MODELS[name].parameters
    settings: dict[str, Any] = {key: parameter.default for key, parameter in parameters.items()}
    for written, value in given.items():
        key = written.replace("-", "_")
        if key not in parameters:
            raise ValueError(f"{name} has no parameter {written!r}. {_hint(key, parameters)}")
        settings[key] = _convert(key, parameters[key], value)
    if settings.get("framework") == "torch" and settings["device"] == "tpu":
        raise ValueError("a TPU is reached through JAX: set framework to jax")
    return settings


def _convert(key: str, parameter: Parameter, value: Any) -> str | int | float:
    if isinstance(parameter.default, str):
        if parameter.choices and str(value) not in parameter.choices:
            raise ValueError(f"{key} cannot be {value!r}. {_hint(str(value), parameter.choices)}")
        return str(value)
    whole = isinstance(parameter.default, int)
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not parameter.least <= number < math.inf or (whole and not number.is_integer()):
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"{key} must be {kind} of at least {parameter.least}, not {value!r}")
    if whole and number >= 2**63:
        raise ValueError(f"{key} must fit in 63 bits, and {value!r} does not")
    return int(number) if whole else number


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"Choose from: {', '.join(known)}"
