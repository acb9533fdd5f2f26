"""The networks of ../pytorch as functions of their weights. Weights and data are made on the host, with NumPy."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trialyard.models import shapes

Tree = Any
Array = Any


def _uniform(random: np.random.Generator, fan_in: int, *shape: int) -> Array:
    return (2 * random.random(shape, np.float32) - 1) * fan_in**-0.5


def _linear(random: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Tree:
    return gain * _uniform(random, inputs, inputs, outputs), _uniform(random, inputs, outputs)


class ResNet:
    momentum = 0.9

    def __init__(self, shape: shapes.ResNet) -> None:
        self.shape = shape

    def weights(self, random: np.random.Generator) -> Tree:
        def convolution(inputs: int, outputs: int, side: int) -> Tree:
            kernel = _uniform(random, side * side * inputs, side, side, inputs, outputs)
            return kernel, np.ones(outputs, np.float32), np.zeros(outputs, np.float32)

        stem = convolution(3, self.shape.width, 7)
        blocks = [
            (
                convolution(block.inputs, block.width, 1),
                convolution(block.width, block.width, 3),
                convolution(block.width, block.outputs, 1),
                convolution(block.inputs, block.outputs, 1) if block.projects else None,
            )
            for block in self.shape.blocks()
        ]
        return stem, blocks, _linear(random, self.shape.features, self.shape.classes)

    def batch(self, random: np.random.Generator, size: int) -> tuple[Tree, Array]:
        images = random.standard_normal((size, self.shape.image, self.shape.image, 3), np.float32)
        return images, random.integers(self.shape.classes, size=size, dtype=np.int32)

    def forward(self, weights: Tree, images: Array, train: bool) -> Array:
        def convolve(x: Array, layer: Tree, stride: int = 1) -> Array:
            kernel, scale, shift = layer
            padding = [(kernel.shape[0] // 2,) * 2] * 2
            y = jax.lax.conv_general_dilated(
                x, kernel.astype(x.dtype), (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
            ).astype(jnp.float32)
            if train:  # in inference the statistics are constants, and fold into the scale and the shift
                y = (y - y.mean((0, 1, 2))) * jax.lax.rsqrt(y.var((0, 1, 2)) + 1e-5)
            return (y * scale + shift).astype(x.dtype)

        stem, blocks, (matrix, bias) = weights
        x = jax.nn.relu(convolve(images, stem, 2))
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
        for block, (narrow, middle, wide, shortcut) in zip(self.shape.blocks(), blocks):
            path = jax.nn.relu(convolve(jax.nn.relu(convolve(x, narrow)), middle, block.stride))
            x = jax.nn.relu(convolve(path, wide) + (convolve(x, shortcut, block.stride) if shortcut else x))
        return _apply((matrix, bias), x.mean((1, 2)))

    @staticmethod
    def loss(logits: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


class Dlrm:
    momentum = 0.0

    def __init__(self, shape: shapes.Dlrm) -> None:
        self.shape = shape

    def weights(self, random: np.random.Generator) -> Tree:
        shape = self.shape
        bottom, top = (
            [_linear(random, a, b, gain=6**0.5) for a, b in zip(mlp, mlp[1:])] for mlp in (shape.bottom, shape.top)
        )
        tables = [_uniform(random, shape.rows, shape.rows, shape.dim) for _ in shape.lookups]
        width, rank = shape.top[0], shape.cross_rank
        crosses = [
            (_uniform(random, width, width, rank), _linear(random, rank, width)) for _ in range(shape.cross_layers)
        ]
        return bottom, tables, crosses, top

    def batch(self, random: np.random.Generator, size: int) -> tuple[Tree, Array]:
        dense = random.standard_normal((size, self.shape.bottom[0]), np.float32)
        ids = [random.integers(self.shape.rows, size=(size, count), dtype=np.int32) for count in self.shape.lookups]
        return (dense, ids), dense.sum(1) > 0

    def forward(self, weights: Tree, inputs: Tree, train: bool) -> Array:
        (bottom, tables, crosses, top), (dense, ids) = weights, inputs
        for layer in bottom:
            dense = jax.nn.relu(_apply(layer, dense))
        vectors = jnp.stack([dense, *(table[rows].sum(1).astype(dense.dtype) for table, rows in zip(tables, ids))], 1)
        if crosses:
            mixed = first = vectors.reshape(len(vectors), -1)
            for down, up in crosses:
                mixed = first * _apply(up, mixed @ down.astype(mixed.dtype)) + mixed
        else:
            rows, columns = np.tril_indices(self.shape.vectors, -1)
            mixed = jnp.concatenate([dense, (vectors @ vectors.swapaxes(1, 2))[:, rows, columns]], 1)
        for layer in top[:-1]:
            mixed = jax.nn.relu(_apply(layer, mixed))
        return _apply(top[-1], mixed)[:, 0]

    @staticmethod
    def loss(logits: Array, clicks: Array) -> Array:
        return jax.nn.softplus(jnp.where(clicks, -logits, logits)).mean()


def _apply(layer: Tree, x: Array) -> Array:
    matrix, bias = layer
    return x @ matrix.astype(x.dtype) + bias.astype(x.dtype)
