"""How much cost weighs against reward, given how far the cost is over its limit."""

from dataclasses import dataclass
from typing import Protocol

import torch

from handrail.core.state import Stateful


class Penalty(Protocol):
    multiplier: float

    def update(self, excess: float) -> None:
        """`excess` is the measured cost minus its limit."""


class Lagrange(Stateful):
    """Ascends the dual by Adam. With `soft`, the multiplier is the softplus of what is learned; else it is clipped."""

    stateful = ("multiplier", "_raw", "_adam")

    def __init__(self, initial: float, learning_rate: float, *, soft: bool = False) -> None:
        self.multiplier, self._soft = initial, soft
        start = torch.tensor(initial, dtype=torch.float64)
        self._raw = start.expm1().log() if soft else start
        self._adam = torch.optim.Adam([self._raw], lr=learning_rate)

    def update(self, excess: float) -> None:
        self._raw.grad = -excess * (self._raw.sigmoid() if self._soft else torch.ones_like(self._raw))
        self._adam.step()
        self.multiplier = float(torch.nn.functional.softplus(self._raw) if self._soft else self._raw.clamp_(min=0))


@dataclass
class Barrier(Stateful):
    """The slope of log(limit - cost) / sharpness (the dissertation's equation 2.35).

    The barrier is undefined from the limit on, where the slope is held at `most`.
    """

    stateful = ("multiplier",)
    sharpness: float
    most: float
    multiplier: float = 0.0

    def update(self, excess: float) -> None:
        self.multiplier = 1 / max(-self.sharpness * excess, 1 / self.most)
