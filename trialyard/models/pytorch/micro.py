"""Benchmarks of one operation."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.distributed as dist

from trialyard.models.errors import Refused
from trialyard.models.measure import Workload
from trialyard.models.pytorch import fp8
from trialyard.models.pytorch.training import DTYPES
from trialyard.models.world import World

_SIDES = {"full": (12288, 12288, 16000), "tiny": (384, 384, 256)}


def kernel_launch(settings: dict[str, Any], device: torch.device, world: World) -> Workload:
    cell, launches = torch.zeros(1, device=device), settings["launches"]

    def step(_: int) -> None:
        for _ in range(launches):
            cell.neg_()

    return Workload(step, samples=launches * world.size, launches=launches)


def sharded_matmul(settings: dict[str, Any], device: torch.device, world: World) -> Workload:
    m, k, n = (settings[side] or default for side, default in zip("mkn", _SIDES[settings["size"]]))
    mode, precision = settings["mode"], settings["precision"]
    side, length = ("k", k) if mode == "all-reduce" else ("m", m)
    if length % world.size:
        raise Refused(f"{mode} divides {side} among {world.size} ranks: make it a multiple of that, not {length}", 2)
    rows, inner = (m, k // world.size) if side == "k" else (m // world.size, k)
    if precision == "fp8" and (inner % fp8.TILE or n % fp8.TILE):
        raise Refused(f"fp8 needs n and each rank's part of k to be multiples of {fp8.TILE}, not {n} and {inner}", 2)
    torch.manual_seed(settings["seed"] + world.rank)
    left, right = (torch.randn(shape, device=device, dtype=DTYPES[precision]) for shape in ((rows, inner), (inner, n)))
    multiply = sharded_product(left, right, mode, world.size, precision == "fp8")
    return Workload(lambda _: multiply(), samples=1, flops=2 * m * k * n)


def sharded_product(
    left: torch.Tensor, right: torch.Tensor, mode: str, ranks: int, in_fp8: bool
) -> Callable[[], torch.Tensor]:
    """From this rank's parts, a function that leaves the whole product on every rank."""
    operands = (fp8.quantise(left), fp8.quantise(right.t().contiguous())) if in_fp8 else None
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # its new name, and the old

    def multiply() -> torch.Tensor:
        part = fp8.product(*operands, left.dtype) if operands else left @ right
        if ranks == 1:
            return part
        if mode == "all-reduce":
            dist.all_reduce(part)
            return part
        whole = part.new_empty(ranks * part.shape[0], part.shape[1])
        gather(whole, part)
        return whole

    return multiply
