"""A Llama-style decoder: RMSNorm, rotary positions, grouped-query attention and SwiGLU. With experts, Mixtral's."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from trialyard.models import shapes

ROPE_BASE = 500_000.0


class Attention(nn.Module):
    def __init__(self, shape: shapes.Decoder) -> None:
        super().__init__()
        self.heads = (shape.heads, shape.kv_heads, shape.kv_heads)
        self.qkv = nn.Linear(shape.dim, sum(self.heads) * shape.head_dim, bias=False)
        self.out = nn.Linear(shape.dim, shape.dim, bias=False)

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (sum(self.heads), -1)).transpose(1, 2).split(self.heads, 1)
        q, k = _rotate(q, cos, sin), _rotate(k, cos, sin)
        # Repeated, since the one fused kernel that takes fp32 takes no groups.
        k, v = (one.repeat_interleave(self.heads[0] // self.heads[1], 1) for one in (k, v))
        return self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    (first, second), cos, sin = x.chunk(2, -1), cos.to(x.dtype), sin.to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class SwiGlu(nn.Module):
    def __init__(self, shape: shapes.Decoder) -> None:
        super().__init__()
        self.up = nn.Linear(shape.dim, 2 * shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.dim, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = self.up(x).chunk(2, -1)
        return self.down(functional.silu(gate) * value)


class Experts(nn.Module):
    def __init__(self, shape: shapes.Decoder) -> None:
        super().__init__()
        self.chosen = shape.chosen
        self.router = nn.Linear(shape.dim, shape.experts, bias=False)
        self.experts = nn.ModuleList(SwiGlu(shape) for _ in range(shape.experts))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = x.flatten(0, 1)
        scores, choices = self.router(tokens).topk(self.chosen)
        order = choices.flatten().argsort()
        counts = choices.flatten().bincount(minlength=len(self.experts)).tolist()
        sources = order // self.chosen
        # An expert without tokens runs too: every rank must give a gradient for every weight.
        outputs = torch.cat([expert(part) for expert, part in zip(self.experts, tokens[sources].split(counts))])
        weighted = outputs * scores.float().softmax(1).flatten()[order, None]
        return torch.zeros_like(tokens).index_add(0, sources, weighted.to(x.dtype)).view_as(x)


class Layer(nn.Module):
    def __init__(self, shape: shapes.Decoder, recompute: bool) -> None:
        super().__init__()
        self.recompute = recompute
        self.norms = nn.ModuleList(nn.RMSNorm(shape.dim, 1e-5) for _ in range(2))
        self.attention = Attention(shape)
        self.mlp = Experts(shape) if shape.experts > 1 else SwiGlu(shape)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return checkpoint(self._run, *inputs, use_reentrant=False) if self.recompute else self._run(*inputs)

    def _run(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.norms[0](x), cos, sin)
        return x + self.mlp(self.norms[1](x))


class Decoder(nn.Module):
    def __init__(self, shape: shapes.Decoder, recompute: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.dim)
        self.layers = nn.ModuleList(Layer(shape, recompute) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.dim, 1e-5)
        self.head = nn.Linear(shape.dim, shape.vocabulary, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        half = self.shape.head_dim // 2
        rates = ROPE_BASE ** (torch.arange(half, device=tokens.device) / -half)
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * rates
        x, cos, sin = self.embedding(tokens), angles.cos(), angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        return self.head(self.norm(x))

    def batch(self, size: int) -> tuple[torch.Tensor, ...]:
        text = torch.randint(self.shape.vocabulary, (size, self.shape.seq_len + 1))
        return text[:, :-1].contiguous(), text[:, 1:].contiguous()

    @staticmethod
    def loss(logits: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits.flatten(0, 1).float(), following.flatten())

    @staticmethod
    def optimiser(parameters: Iterable[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr, betas=(0.9, 0.95), fused=True)
