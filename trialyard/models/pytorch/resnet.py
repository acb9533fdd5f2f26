"""ResNet v1.5, which strides in the 3 x 3 convolution."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from trialyard.models import shapes


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, block: shapes.Block) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _convolution(block.inputs, block.width, 1),
            nn.ReLU(inplace=True),
            _convolution(block.width, block.width, 3, block.stride),
            nn.ReLU(inplace=True),
            _convolution(block.width, block.outputs, 1),
        )
        self.shortcut = _convolution(block.inputs, block.outputs, 1, block.stride) if block.projects else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.path(x) + self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, shape: shapes.ResNet) -> None:
        super().__init__()
        self.shape = shape
        self.stem = nn.Sequential(_convolution(3, shape.width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(*map(Bottleneck, shape.blocks()))
        self.head = nn.Linear(shape.features, shape.classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))

    def batch(self, size: int) -> tuple[torch.Tensor, ...]:
        images = torch.randn(size, self.shape.image, self.shape.image, 3).permute(0, 3, 1, 2)
        return images, torch.randint(self.shape.classes, (size,))

    @staticmethod
    def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits.float(), labels)

    @staticmethod
    def optimiser(parameters: Iterable[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, lr, momentum=0.9)
