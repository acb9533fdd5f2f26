"""Linear layers whose three products run in fp8: E4M3 forwards and E5M2 for gradients, scaled per tensor and step."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

TILE = 16  # cuBLAS takes only sides that are multiples of it


class Scaled(NamedTuple):
    values: torch.Tensor
    scale: torch.Tensor

    def transposed(self) -> Scaled:
        return Scaled(self.values.t().contiguous(), self.scale)


def quantise(matrix: torch.Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Scaled:
    largest = torch.finfo(dtype).max
    scale = matrix.abs().amax().float().clamp(min=1e-12) / largest
    return Scaled((matrix / scale).clamp(-largest, largest).to(dtype).contiguous(), scale)


def product(left: Scaled, right: Scaled, dtype: torch.dtype) -> torch.Tensor:
    """`left` times the transpose of `right`, which is the only layout that the kernel takes."""
    return torch._scaled_mm(left.values, right.values.t(), left.scale, right.scale, out_dtype=dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        left, right = quantise(inputs), quantise(weight)
        context.save_for_backward(*left, *right)
        return product(left, right, torch.bfloat16)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        saved = context.saved_tensors
        inputs, weight, outer = Scaled(*saved[:2]), Scaled(*saved[2:]), quantise(gradient, torch.float8_e5m2)
        return (
            product(outer, weight.transposed(), torch.bfloat16),
            product(outer.transposed(), inputs.transposed(), torch.bfloat16),
        )


def linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = inputs.flatten(0, -2)
    count = rows.shape[0]
    if count % TILE or not count:  # an expert gets any number of tokens
        rows = functional.pad(rows, (0, 0, 0, TILE - count % TILE))
    return _Product.apply(rows, weight)[:count].reshape(*inputs.shape[:-1], weight.shape[0])


class Linear(nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = linear(inputs, self.weight)
        return outputs if self.bias is None else outputs + self.bias.to(outputs.dtype)


class Pointwise(nn.Conv2d):
    """A 1 x 1 convolution without bias is a linear layer over the channels."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        pixels = inputs[:, :, :: self.stride[0], :: self.stride[1]].permute(0, 2, 3, 1)
        return linear(pixels, self.weight.flatten(1)).permute(0, 3, 1, 2)


def convert(network: nn.Module) -> None:
    """Layers of other shapes stay in bf16."""
    for layer in network.modules():
        if isinstance(layer, (nn.Linear, nn.Conv2d)) and not any(side % TILE for side in layer.weight.shape[:2]):
            if isinstance(layer, nn.Linear):
                layer.__class__ = Linear
            elif layer.kernel_size == (1, 1) and layer.bias is None:
                layer.__class__ = Pointwise
