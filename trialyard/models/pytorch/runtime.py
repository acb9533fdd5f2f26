"""PyTorch on one device per rank."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist

from trialyard.models.devices import Found, Wanted
from trialyard.models.errors import Refused, Skipped
from trialyard.models.measure import Workload
from trialyard.models.pytorch import micro, training
from trialyard.models.world import World


class Runtime:
    def __init__(self, wanted: Wanted, world: World) -> None:
        self.version = f"torch {torch.__version__}"
        self.reports = world.rank == 0
        self._world = world
        if wanted.kind != "cpu" and torch.cuda.is_available():
            self._device = torch.device("cuda", _gpu_index(world, torch.cuda.device_count()))
            self.found = Found("cuda", torch.cuda.get_device_name(self._device), world.size)
            torch.cuda.set_device(self._device)
            torch.backends.cudnn.benchmark = True
            # Else fp32 may run as TF32, and be held against the wrong peak.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        else:
            self._device = torch.device("cpu")
            self.found = Found("cpu", "CPU", world.size)
        wanted.check(self.found)  # before meeting: ranks on different backends would wait for each other
        if world.size > 1:
            backend = "nccl" if self.found.kind == "cuda" else "gloo"
            dist.init_process_group(backend, _meeting_place(world), rank=world.rank, world_size=world.size)

    def workload(self, name: str, settings: dict[str, Any]) -> Workload:
        if name == "kernel-launch":
            return micro.kernel_launch(settings, self._device, self._world)
        self._check_precision(settings["precision"])
        if name == "sharded-matmul":
            return micro.sharded_matmul(settings, self._device, self._world)
        return training.workload(name, settings, self._device, self._world)

    def wait(self, result: Any) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def gather(self, values: list[float]) -> list[list[float]]:
        if self._world.size == 1:
            return [values]
        own = torch.tensor(values, dtype=torch.float64, device=self._device)
        everyones = [torch.empty_like(own) for _ in range(self._world.size)]
        dist.all_gather(everyones, own)
        return [tensor.tolist() for tensor in everyones]

    def close(self) -> None:
        if self._world.size > 1:
            self.gather([0.0])  # no rank leaves while another needs it
            dist.destroy_process_group()

    def _check_precision(self, precision: str) -> None:
        if self._device.type == "cpu":
            if precision == "fp8":
                raise Skipped("fp8 needs a GPU of compute capability 8.9 or later, and this is a CPU")
        elif precision == "fp8" and torch.version.hip:
            raise Skipped(f"fp8 is built for NVIDIA's formats, and this is {self.found.name}")
        elif needed := {"bf16": (8, 0), "fp8": (8, 9)}.get(precision):
            capability = torch.cuda.get_device_capability(self._device)
            if capability < needed:
                raise Skipped(
                    f"{precision} needs compute capability {needed[0]}.{needed[1]} or later, "
                    f"and {self.found.name} has {capability[0]}.{capability[1]}"
                )


def _gpu_index(world: World, visible: int) -> int:
    if 1 < visible < world.local_size:  # a rank that sees one may have been given its own
        raise Refused(f"{world.local_size} ranks on this node need a GPU each, but it has {visible}: start fewer")
    return world.local_rank % visible


def _meeting_place(world: World) -> str:
    folder, job = os.environ.get("PMIX_SERVER_TMPDIR"), os.environ.get("PMIX_NAMESPACE")
    if folder and job and world.local_size == world.size and "TORCHELASTIC_RUN_ID" not in os.environ:
        return f"file://{folder}/trialyard-{job}"  # mpirun's own folder: on one node no port is needed
    world.address()
    return "env://"
