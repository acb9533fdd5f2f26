"""DLRM: dense features through an MLP, sparse ones through embeddings, an interaction of them all, and an MLP."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from trialyard.models import shapes


def _mlp(widths: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU())))


class Dlrm(nn.Module):
    def __init__(self, shape: shapes.Dlrm) -> None:
        super().__init__()
        self.shape = shape
        self.bottom = _mlp(shape.bottom)
        self.tables = nn.ModuleList(nn.EmbeddingBag(shape.rows, shape.dim, mode="sum") for _ in shape.lookups)
        width, rank = shape.top[0], shape.cross_rank
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width)) for _ in range(shape.cross_layers)
        )
        self.top = _mlp(shape.top)[:-1]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """With the layers' own defaults the signal fades, and plain SGD hardly learns."""
        for table in self.tables:
            nn.init.uniform_(table.weight, -(self.shape.rows**-0.5), self.shape.rows**-0.5)
        for layer in (*self.bottom[::2], *self.top[::2]):
            nn.init.kaiming_uniform_(layer.weight)

    def forward(self, dense: torch.Tensor, *ids: torch.Tensor) -> torch.Tensor:
        bottom = self.bottom(dense)
        vectors = torch.stack([bottom, *(table(rows).to(bottom.dtype) for table, rows in zip(self.tables, ids))], 1)
        if self.crosses:
            mixed = first = vectors.flatten(1)
            for cross in self.crosses:
                mixed = first * cross(mixed) + mixed
        else:
            rows, columns = torch.tril_indices(self.shape.vectors, self.shape.vectors, -1, device=dense.device)
            mixed = torch.cat([bottom, (vectors @ vectors.mT)[:, rows, columns]], 1)
        return self.top(mixed).squeeze(1)

    def batch(self, size: int) -> tuple[torch.Tensor, ...]:
        dense = torch.randn(size, self.shape.bottom[0])
        ids = [torch.randint(self.shape.rows, (size, count)) for count in self.shape.lookups]
        return dense, *ids, dense.sum(1) > 0

    @staticmethod
    def loss(logits: torch.Tensor, clicks: torch.Tensor) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(logits.float(), clicks.float())

    @staticmethod
    def optimiser(parameters: Iterable[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, lr)
