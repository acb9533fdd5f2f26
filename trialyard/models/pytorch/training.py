"""Puts a network on its devices, and makes its training or inference step."""

from __future__ import annotations

import os
from typing import Any, Callable

import torch
from torch import nn

from trialyard.models import shapes
from trialyard.models.errors import Refused
from trialyard.models.measure import BATCHES, Workload
from trialyard.models.pytorch import fp8
from trialyard.models.pytorch.decoder import Decoder
from trialyard.models.pytorch.dlrm import Dlrm
from trialyard.models.pytorch.resnet import ResNet
from trialyard.models.world import World

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.bfloat16}
_COPIES = {ResNet: 3, Dlrm: 2, Decoder: 4}  # of the weights in training: themselves, gradients, the optimiser's


def outline(name: str, settings: dict[str, Any]) -> ResNet | Dlrm | Decoder:
    """The network without its weights, so that any size can be weighed and divided first."""
    with torch.device("meta"):
        if name == "dlrm":
            return Dlrm(shapes.dlrm(settings))
        if name.startswith("resnet"):
            return ResNet(shapes.resnet(name, settings))
        return Decoder(shapes.decoder(name, settings), settings["activations"] == "recompute")


def workload(name: str, settings: dict[str, Any], device: torch.device, world: World) -> Workload:
    train, dtype = settings["action"] == "train", DTYPES[settings["precision"]]
    stored = torch.float32 if train else dtype
    divided = settings.get("parallel") == "fsdp" and world.size > 1
    network = outline(name, settings).to(stored).train(train)
    _check_memory(network, train, world.size if divided else 1, device, world)
    if settings["precision"] == "fp8":
        fp8.convert(network)
    if divided:
        _divide(network, dtype, device, world)
    torch.manual_seed(settings["seed"])
    for layer in reversed(list(network.to_empty(device=device).modules())):  # a whole has the last word over its parts
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()

    torch.manual_seed(settings["seed"] + 1 + world.rank)
    batches = [
        [part.to(device, dtype if part.is_floating_point() else part.dtype) for part in network.batch(size)]
        for size in [settings["batch_size"]] * BATCHES
    ]
    if train:
        copied = world.size > 1 and not divided
        model = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True) if copied else network
        step = _training_step(model, network, batches, settings["lr"], dtype, device)
    else:
        step = torch.no_grad()(lambda index: network(*batches[index % BATCHES][:-1]))
    samples = settings["batch_size"] * world.size
    tokens = samples * getattr(network.shape, "seq_len", 0)
    return Workload(step, samples, samples * network.shape.flops(train), tokens, trains=train)


def _training_step(
    model: nn.Module,
    network: ResNet | Dlrm | Decoder,
    batches: list[list[torch.Tensor]],
    lr: float,
    dtype: torch.dtype,
    device: torch.device,
) -> Callable[[int], torch.Tensor]:
    optimiser = network.optimiser(model.parameters(), lr)
    # From the default of 65536 the first steps overflow, and would be timed without their update.
    scaler = torch.amp.GradScaler(device.type, init_scale=1024.0, enabled=dtype == torch.float16)

    def step(index: int) -> torch.Tensor:
        *inputs, targets = batches[index % BATCHES]
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            outputs = model(*inputs)
        loss = network.loss(outputs, targets)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _divide(network: Decoder, dtype: torch.dtype, device: torch.device, world: World) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(device.type, (world.size,))
    for part in (*network.layers, network):
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32))


def _check_memory(network: nn.Module, train: bool, parts: int, device: torch.device, world: World) -> None:
    """A lower bound, without activations. It spares a laptop from swapping until the kernel ends the trial."""
    weights = sum(weight.numel() * weight.element_size() for weight in network.parameters())
    needed = weights * (_COPIES[type(network)] if train else 1) / parts
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / world.local_size
    if needed > memory:
        fix = ", fewer layers, or parallel fsdp on more devices" if isinstance(network, Decoder) else ""
        raise Refused(
            f"this model needs at least {needed / 2**30:.0f} GiB per rank, which has {memory / 2**30:.0f} GiB. "
            f"Choose size tiny{fix}"
        )
