"""What Handrail's own neural agents share: their settings, and Adam on flat vectors."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn
from torch.optim.adam import adam

from handrail.agents.base import AgentConfig
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.state import Stateful
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import PolicyConfig, check_finite

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "amsgrad": False, "maximize": False, "fused": True}
# For updates in NumPy: what overflows there reaches the gradient, and is reported as divergence.
quiet_overflow = np.errstate(over="ignore", invalid="ignore")

# Ranges for tuning, from the thesis's Table 6.1
DISCOUNTS = {"low": 0.9, "high": 0.999}
ACTOR_RATES = {"low": 1e-5, "high": 1e-3, "log": True}
CRITIC_RATES = {"low": 1e-4, "high": 1e-2, "log": True}
MULTIPLIER_RATES = {"low": 1e-4, "high": 0.1, "log": True}


class NeuralConfig(AgentConfig):
    policy: PolicyConfig = PolicyConfig()
    learning_rate: PositiveFloat = 1e-3  # Adam's
    anneal: bool = True  # the learning rate and the entropy bonus fall to zero over the budget
    gradient_clip: PositiveFloat | None = 0.5
    gamma: Share = 0.99
    entropy_weight: NonNegativeFloat = 0.0
    blocked_weight: NonNegativeFloat = 1.0  # of the loss that unlearns blocked actions
    # Times that, under a mask that learns. It comes to block only at the last moment, so its lessons are rare.
    edge_weight: NonNegativeFloat = 40.0

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        widths = (len(spec.observations) * (1 + len(self.policy.traces)), *self.policy.hidden, spec.actions.n)
        return super().memory(spec) | {
            "policy.hidden": 48 * sum(a * b for a, b in pairwise(widths)),  # an actor, two critics, and Adam's state
            "rows, update_every or policy.hidden": 8 * self._batch_steps(spec) * sum(widths),
        }

    def leak_weight(self, batch: Trajectories) -> float:
        return self.blocked_weight * (self.edge_weight if batch.filter_learns and batch.proposed.ndim == 2 else 1)

    def fading(self, spent: float) -> float:
        return 1 - spent if self.anneal else 1.0


class _Flat(Stateful):
    """Adam on some weights, which it moves into one vector, and their `grad`s into another."""

    stateful = ("_mean", "_square", "_count")

    def __init__(self, weights: list[nn.Parameter], rate: float | None, decay: float) -> None:
        self.rate, self._decay = rate, decay
        self._values = nn.utils.parameters_to_vector(weights).detach()
        self._grad, self._mean, self._square = (torch.zeros_like(self._values) for _ in range(3))
        self._count = torch.zeros(())
        nn.utils.vector_to_parameters(self._values, weights)
        for weight, grad in zip(weights, self._grad.split([w.numel() for w in weights]), strict=True):
            weight.grad = grad.view_as(weight)

    def step(self, rate: float, clip: float | None) -> None:
        grad = self._grad.numpy()
        norm = check_finite(math.sqrt(grad.dot(grad)))
        if clip and norm > clip:
            grad *= clip / norm
        state: Any = [self._values], [self._grad], [self._mean], [self._square], [], [self._count]
        adam(*state, lr=rate, weight_decay=self._decay, **_ADAM)


class Optimiser(Stateful):
    """Adam on `model` and `critics`, which may overlap. Given a rate or a decay, the critics are stepped apart.

    It moves the weights in memory: make any `Chain` of them afterwards.
    """

    stateful = ("_groups",)

    def __init__(
        self,
        model: nn.Module,
        config: NeuralConfig,
        critics: nn.Module | None = None,
        critic_rate: float | None = None,
        critic_decay: float = 0.0,
    ) -> None:
        self._config, self.pace = config, 1.0  # times the settings' `learning_rate`
        apart = set(critics.parameters()) if critics and (critic_rate or critic_decay) else set()
        self._weights = list(nn.ModuleList(filter(None, [model, critics])).parameters())
        groups = (
            ([w for w in self._weights if w not in apart], None, 0.0),
            ([w for w in self._weights if w in apart], critic_rate, 2 * critic_decay),
        )
        self._groups = [_Flat(*group) for group in groups if group[0]]

    @quiet_overflow
    def descend(self, loss: torch.Tensor, spent: float) -> None:
        """One step down a loss that torch has recorded."""
        check_finite(loss.item())
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            assert weight.grad is not None
            weight.grad.copy_(gradient)
        self.step(spent)

    def step(self, spent: float) -> None:
        """One step down the weights' `grad`s."""
        config = self._config
        for group in self._groups:
            group.step(group.rate or self.pace * config.learning_rate * config.fading(spent), config.gradient_clip)
