"""JAX on all the devices of all hosts: each has the weights, and its part of the batch."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from trialyard.models import shapes
from trialyard.models.devices import Found, Wanted
from trialyard.models.errors import Refused, Skipped
from trialyard.models.measure import BATCHES, Workload
from trialyard.models.world import World
from trialyard.models.xla.networks import Array, Dlrm, ResNet, Tree

_DTYPES = {"fp32": jnp.float32, "fp16": jnp.float16, "bf16": jnp.bfloat16}
_FP16_LOSS_SCALE = 256.0


class Runtime:
    def __init__(self, wanted: Wanted, world: World) -> None:
        if wanted.kind == "cpu":
            jax.config.update("jax_platforms", "cpu")
        self._joined = _join(wanted, world)
        try:
            devices = jax.devices()
        except RuntimeError as error:
            raise Refused(f"JAX found no device: {error}") from None
        kind = devices[0].platform.replace("gpu", "cuda")
        self.found = Found(kind, "CPU" if kind == "cpu" else devices[0].device_kind, len(devices))
        self.version = f"jax {jax.__version__}"
        # A pod numbers its processes in its own way, but the objective must come from the trial's first node.
        self.reports = (world.rank if world.size > 1 else jax.process_index()) == 0
        mesh = Mesh(np.array(devices), ("batch",))
        self._copied, self._divided = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))

    def workload(self, name: str, settings: dict[str, Any]) -> Workload:
        if settings["precision"] == "fp8":
            raise Skipped(f"the JAX models have no fp8 for {self.found.name}; on a GPU, set framework to torch")
        train, dtype = settings["action"] == "train", _DTYPES[settings["precision"]]
        network = Dlrm(shapes.dlrm(settings)) if name == "dlrm" else ResNet(shapes.resnet(name, settings))
        # Else fp32 runs as bf16 on a TPU and as TF32 on a GPU.
        jax.config.update("jax_default_matmul_precision", "highest" if dtype == jnp.float32 else None)

        weights = network.weights(np.random.default_rng(settings["seed"]))
        weights = _place(weights, self._copied, jnp.float32 if train else dtype)
        random = np.random.default_rng(settings["seed"] + 1 + jax.process_index())
        local = settings["batch_size"] * jax.local_device_count()
        batches = [_place(network.batch(random, local), self._divided, dtype) for _ in range(BATCHES)]
        if train:
            scale = _FP16_LOSS_SCALE if dtype == jnp.float16 else 1.0
            step = self._training_step(network, weights, batches, settings["lr"], scale)
        else:
            forward = jax.jit(functools.partial(network.forward, train=False))

            def step(index: int) -> Array:
                return forward(weights, batches[index % BATCHES][0])

        samples = settings["batch_size"] * self.found.number
        return Workload(step, samples, samples * network.shape.flops(train), trains=train)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)

    def gather(self, values: list[float]) -> list[list[float]]:
        if jax.process_count() == 1:
            return [values]
        return multihost_utils.process_allgather(np.array(values, np.float32)).tolist()

    def close(self) -> None:
        if self._joined:
            jax.distributed.shutdown()

    def _training_step(
        self, network: ResNet | Dlrm, weights: Tree, batches: list[Tree], lr: float, scale: float
    ) -> Callable[[int], Array]:
        def scaled_loss(weights: Tree, batch: Tree) -> Array:
            return scale * network.loss(network.forward(weights, batch[0], True).astype(jnp.float32), batch[1])

        def update(state: Tree, batch: Tree) -> Tree:
            weights, velocity = state
            loss, change = jax.value_and_grad(scaled_loss)(weights, batch)
            if network.momentum:
                change = velocity = jax.tree.map(lambda old, new: network.momentum * old + new, velocity, change)
            return (jax.tree.map(lambda old, by: old - lr / scale * by, weights, change), velocity), loss / scale

        compiled = jax.jit(update, donate_argnums=0, out_shardings=self._copied)
        zeros = jax.tree.map(lambda weight: np.zeros(weight.shape), weights) if network.momentum else None
        state = weights, _place(zeros, self._copied, jnp.float32)

        def step(index: int) -> Array:
            nonlocal state
            state, loss = compiled(state, batches[index % BATCHES])
            return jax.block_until_ready((state, loss))[1]  # the loss alone could be ready before the update

        return step


def _join(wanted: Wanted, world: World) -> bool:
    """Meets the other hosts, if there are any."""
    if "jax_enable_preemption_service" in jax.config.values:
        jax.config.update("jax_enable_preemption_service", False)  # it would swallow the SIGTERM of a stop
    allowed = "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")
    if wanted.kind in ("auto", "tpu") and allowed and importlib.util.find_spec("libtpu"):
        try:
            jax.distributed.initialize()  # a Cloud TPU knows its pod
            return True
        except ValueError:
            pass  # this is none
    if world.size == 1 or wanted.kind == "tpu":
        return False
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    own = [world.local_rank] if world.local_size > 1 else None
    jax.distributed.initialize(world.address(), world.size, world.rank, own, cluster_detection_method="deactivate")
    return True


def _place(tree: Tree, sharding: NamedSharding, dtype: Any) -> Tree:
    """From this host's part of each array."""

    def place(part: Array) -> Array:
        return jax.make_array_from_process_local_data(sharding, part.astype(dtype) if part.dtype.kind == "f" else part)

    return jax.tree.map(place, tree)
