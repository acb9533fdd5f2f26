"""The networks' sizes and operation counts, which PyTorch and JAX share.

A count has two operations per multiply-add of a matrix product or convolution, and nothing else. Training adds a
product for the weights' gradient and one for the input's, except where the input is the data.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trialyard.models.errors import Refused


class Block(NamedTuple):
    """A ResNet's bottleneck."""

    inputs: int
    width: int
    stride: int

    @property
    def outputs(self) -> int:
        return 4 * self.width

    @property
    def projects(self) -> bool:
        return self.stride != 1 or self.inputs != self.outputs


class ResNet(NamedTuple):
    depths: tuple[int, ...]
    width: int
    classes: int
    image: int

    def blocks(self) -> Iterator[Block]:
        inputs = self.width
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                block = Block(inputs, self.width << stage, 2 if stage and not index else 1)
                yield block
                inputs = block.outputs

    @property
    def features(self) -> int:
        return list(self.blocks())[-1].outputs

    def flops(self, train: bool) -> int:
        """Of one sample."""
        side = -(-self.image // 2)
        first = side * side * 7 * 7 * 3 * self.width
        side = -(-side // 2)
        rest = self.features * self.classes
        for block in self.blocks():
            rest += side * side * block.inputs * block.width
            side = -(-side // block.stride)
            shortcut = block.inputs * block.outputs if block.projects else 0
            rest += side * side * (9 * block.width**2 + block.width * block.outputs + shortcut)
        return _flops(first, rest, train)


class Dlrm(NamedTuple):
    bottom: tuple[int, ...]  # the widths, from the dense features to an embedding's
    hidden: tuple[int, ...]
    rows: int
    lookups: tuple[int, ...]  # per table and sample
    cross_layers: int  # none means the dot interaction
    cross_rank: int

    @property
    def dim(self) -> int:
        return self.bottom[-1]

    @property
    def vectors(self) -> int:
        return len(self.lookups) + 1

    @property
    def top(self) -> tuple[int, ...]:
        pairs = self.vectors * (self.vectors - 1) // 2
        return (self.vectors * self.dim if self.cross_layers else self.dim + pairs, *self.hidden, 1)

    def flops(self, train: bool) -> int:
        first, *rest = (a * b for widths in (self.bottom, self.top) for a, b in zip(widths, widths[1:]))
        crossing = 2 * self.cross_layers * self.top[0] * self.cross_rank or self.vectors**2 * self.dim
        return _flops(first, sum(rest) + crossing, train)


class Decoder(NamedTuple):
    layers: int
    dim: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int
    experts: int = 1
    chosen: int = 1  # experts per token
    seq_len: int = 8192

    @property
    def head_dim(self) -> int:
        return self.dim // self.heads

    def flops(self, train: bool) -> int:
        """Of the experts only the chosen count, and of attention only the half that the causal mask leaves."""
        projections = 2 * self.dim * (self.heads + self.kv_heads) * self.head_dim
        attention = self.seq_len * self.dim
        router = self.dim * self.experts if self.experts > 1 else 0
        layer = projections + attention + router + self.chosen * 3 * self.dim * self.hidden
        return _flops(0, self.seq_len * (self.layers * layer + self.dim * self.vocabulary), train)


_DEPTHS = {
    ("resnet50", "full"): (3, 4, 6, 3),
    ("resnet101", "full"): (3, 4, 23, 3),
    ("resnet50", "tiny"): (1, 1),
    ("resnet101", "tiny"): (1, 2),
}
_MULTI_HOT = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)  # as in MLPerf
_DECODERS = {
    ("llama", "8b"): Decoder(32, 4096, 32, 8, 14336, 128256),
    ("llama", "70b"): Decoder(80, 8192, 64, 8, 28672, 128256),
    ("llama", "405b"): Decoder(126, 16384, 128, 8, 53248, 128256),
    ("llama", "tiny"): Decoder(2, 64, 4, 2, 128, 256, seq_len=32),
    ("mixtral", "8x7b"): Decoder(32, 4096, 32, 8, 14336, 32000, experts=8, chosen=2),
    ("mixtral", "tiny"): Decoder(2, 64, 4, 2, 128, 256, experts=4, chosen=2, seq_len=32),
}


def resnet(name: str, settings: dict[str, Any]) -> ResNet:
    width, classes, image = (8, 10, 32) if settings["size"] == "tiny" else (64, 1000, 224)
    shape = ResNet(_DEPTHS[name, settings["size"]], width, classes, settings["image_size"] or image)
    shrunk = 2 ** (len(shape.depths) + 1)  # an image of this side ends as one pixel
    if settings["action"] == "train" and settings["batch_size"] == 1 and shape.image <= shrunk:
        raise Refused(f"batch normalisation needs two values: raise batch_size, or image_size above {shrunk}", 2)
    return shape


def dlrm(settings: dict[str, Any]) -> Dlrm:
    dcn, dim, rows = settings["interaction"] == "dcn", settings["embedding_dim"], settings["rows"]
    lookups = _MULTI_HOT if dcn else (1,) * 26
    if settings["size"] == "tiny":
        few = tuple(min(count, 2) for count in lookups)
        return Dlrm((13, 32, dim or 8), (64, 32), rows or 100, few, 2 if dcn else 0, 16)
    bottom = (13, 512, 256, dim or (128 if dcn else 8))
    return Dlrm(bottom, (1024, 1024, 512, 256), rows or 100_000, lookups, 3 if dcn else 0, 512)


def decoder(name: str, settings: dict[str, Any]) -> Decoder:
    shape = _DECODERS[name, settings["size"]]
    return shape._replace(layers=settings["layers"] or shape.layers, seq_len=settings["seq_len"] or shape.seq_len)


def _flops(first: int, rest: int, train: bool) -> int:
    return 2 * (2 * first + 3 * rest if train else first + rest)
