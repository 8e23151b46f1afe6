"""Muon (Jordan et al. 2024) for the hidden matrices, and AdamW for the rest, with torch's constants.

Torch's own Muon takes the matrices one by one, which for small ones costs more than the network's arithmetic.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from handrail.core.state import Stateful
from handrail.filters.transformer.config import TransformerConfig
from handrail.filters.transformer.model import Network

_ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
_ADAMW |= {"decoupled_weight_decay": True, "fused": True}
_MOMENTUM = 0.9


def orthogonalised(x: Tensor) -> Tensor:
    """Each of the wide matrices [M, rows, columns], with its singular values moved near 1 by Newton-Schulz steps."""
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Optimiser(Stateful):
    stateful = ("_momentum", "_mean", "_square", "_count")

    def __init__(self, network: Network, config: TransformerConfig) -> None:
        self._config, muon, named = config, config.optimiser == "muon", dict(network.named_parameters())
        names = [name for name in named if muon and name.endswith(".weight") and not name.startswith("output")]
        self._hidden: list[Tensor] = [named.pop(name) for name in names]
        self._rest: list[Tensor] = list(named.values())
        # Each hidden matrix has a side of `width`. Columns of zeros bring the other to one length, and change nothing.
        self._momentum = network.embedding.new_zeros(len(names), config.width, 4 * config.width)
        self._stacked, self._updates = torch.zeros_like(self._momentum), torch.zeros_like(self._momentum)
        self._places = [
            [
                each[:, : len(weight)].T if len(weight) > config.width else each[:, : weight.shape[1]]
                for each, weight in zip(stack, self._hidden, strict=True)
            ]
            for stack in (self._stacked, self._updates)
        ]
        self._gains = self._momentum.new_tensor([max(1, len(w) / w.shape[1]) ** 0.5 for w in self._hidden])
        self._mean, self._square = ([torch.zeros_like(weight) for weight in self._rest] for _ in range(2))
        self._count = [weight.new_zeros(()) for weight in self._rest]

    def descend(self, loss: Tensor, rate: float) -> None:
        config, n = self._config, len(self._hidden)
        gradients = list(torch.autograd.grad(loss, self._hidden + self._rest))
        with torch.no_grad():
            norm = torch.linalg.vector_norm(torch.cat([gradient.flatten() for gradient in gradients]))
            torch._foreach_mul_(gradients, (config.gradient_clip / (norm + 1e-6)).clamp(max=1))
            state: Any = self._rest, [g.contiguous() for g in gradients[n:]], self._mean, self._square, [], self._count
            adam(*state, lr=rate, weight_decay=config.weight_decay, **_ADAMW)
            if n:
                torch._foreach_copy_(self._places[0], gradients[:n])
                self._momentum.lerp_(self._stacked, 1 - _MOMENTUM)
                ahead = self._stacked.lerp(self._momentum, _MOMENTUM)
                torch.mul(orthogonalised(ahead), self._gains[:, None, None], out=self._updates)
                torch._foreach_mul_(self._hidden, 1 - rate * config.weight_decay)
                torch._foreach_add_(self._hidden, self._places[1], alpha=-rate)
