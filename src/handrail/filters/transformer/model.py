"""The network, over whole sequences. `unrolled` computes the same faster on a CPU, and `kv_cache` step by step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from handrail.filters.transformer.config import TransformerConfig
from handrail.filters.transformer.tokens import Tokenizer


def recency_slopes(config: TransformerConfig, context: int) -> np.ndarray:
    """How much each head's attention score falls with each step of age (ALiBi, Press et al. 2022)."""
    return (np.geomspace(0.5, 1 / context, config.heads) * config.recency).astype(np.float32)


def _activation(config: TransformerConfig) -> nn.Module:
    return nn.ReLU() if config.activation == "relu" else nn.GELU(approximate="tanh")


def _banded_attention(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor, context: int) -> Tensor:
    """Each position of [B, heads, L, d] attends to itself and the `context - 1` before it.

    A long sequence is cut into blocks that look at themselves and one block back, so cost is linear in L.
    """
    rows, heads, length, _ = q.shape
    if context == 1:
        return v
    if length <= context and not slopes.any():
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    size, back = (length, 0) if length <= 2 * context else (context, context)
    blocks = -(-length // size)
    q, k, v = (functional.pad(x, (0, 0, 0, blocks * size - length)).unflatten(2, (blocks, size)) for x in (q, k, v))
    if back:
        k, v = (torch.cat([x.roll(1, 2), x], 3) for x in (k, v))
    age = torch.arange(size, device=q.device)[:, None] - torch.arange(-back, size, device=q.device)
    bias = (-slopes[:, None, None] * age).masked_fill((age < 0) | (age >= context), -torch.inf)
    bias = bias[:, None].repeat(1, blocks, 1, 1)
    bias[:, 0, :, :back] = -torch.inf
    q, k, v, bias = (x.flatten(1, 2) for x in (q, k, v, bias[None]))
    mixed = functional.scaled_dot_product_attention(q, k, v, bias)
    return mixed.reshape(rows, heads, blocks * size, -1)[:, :, :length]


class Block(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.mix = nn.Linear(config.width, config.width)
        self.up = nn.Linear(config.width, 4 * config.width)
        self.down = nn.Linear(4 * config.width, config.width)
        self.activation = _activation(config)
        with torch.no_grad():  # with no queries yet, each head starts as a plain moving average
            self.qkv.weight[: config.width] = 0
            self.qkv.bias[: config.width] = 0

    def forward(self, x: Tensor, slopes: Tensor, context: int) -> Tensor:
        q, k, v = self.qkv(_norm(x)).unflatten(2, (3, len(slopes), -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(_banded_attention(q, k, v, slopes, context).transpose(1, 2).flatten(2))
        return x + self.down(self.activation(self.up(_norm(x))))


def _norm(x: Tensor) -> Tensor:
    """With no gain or bias of its own: a linear layer always follows."""
    return functional.layer_norm(x, x.shape[-1:])


class Network(nn.Module):
    def __init__(self, config: TransformerConfig, context: int, tokenizer: Tokenizer, n_actions: int) -> None:
        super().__init__()
        self.context = context
        self.gelu = config.activation == "gelu"
        self.slopes = nn.Buffer(torch.from_numpy(recency_slopes(config, context)), persistent=False)
        self.embedding = nn.Parameter(0.3 * torch.randn(tokenizer.vocabulary, config.width))
        self.projection = nn.Parameter(config.projection_scale * torch.randn(len(tokenizer.mean), config.width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.hidden = nn.Linear(config.width, 2 * config.width)
        self.between = nn.Sequential(_activation(config), nn.Dropout(config.dropout))
        self.output = nn.Linear(2 * config.width, n_actions)
        if config.xavier:
            nn.init.normal_(self.embedding, std=0.02)
            for name, weight in self.named_parameters():
                if name.endswith(("weight", "projection")):
                    nn.init.xavier_normal_(weight)

    @property
    def reach(self) -> int:
        """How many earlier steps can bear on an output."""
        return len(self.blocks) * (self.context - 1)

    def forward(self, tokens: Tensor, numbers: Tensor) -> Tensor:
        """Logits [B, L, A] from tokens [B, L, K] and numbers [B, L, N]."""
        x = functional.embedding(tokens, self.embedding).sum(2) + numbers @ self.projection
        for block in self.blocks:
            x = block(x, self.slopes, self.context)
        return self.output(self.between(self.hidden(_norm(x))))
