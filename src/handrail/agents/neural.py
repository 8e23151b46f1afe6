"""What Handrail's own neural agents share: their settings, and Adam on flat vectors."""

import math
from itertools import pairwise

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn

from handrail.agents.base import AgentConfig
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.state import Stateful
from handrail.core.trajectories import Trajectories
from handrail.learning.adam import Adam
from handrail.learning.advantages import standardised
from handrail.learning.features import Features
from handrail.learning.policy import PolicyConfig, check_finite

_MAX_LOG_CREDIT = 3.0
# For updates in NumPy: what overflows there reaches the gradient, and is reported as divergence.
quiet_overflow = np.errstate(over="ignore", invalid="ignore")

# Ranges for tuning, from the thesis's Table 6.1
DISCOUNTS = {"low": 0.9, "high": 0.999}
ACTOR_RATES = {"low": 1e-5, "high": 1e-3, "log": True}
CRITIC_RATES = {"low": 1e-4, "high": 1e-2, "log": True}
MULTIPLIER_RATES = {"low": 1e-4, "high": 0.1, "log": True}


class NeuralConfig(AgentConfig):
    policy: PolicyConfig = PolicyConfig()  # its layers and inputs: learning/policy.py and learning/features.py
    learning_rate: PositiveFloat = 1e-3  # Adam's
    anneal: bool = True  # the learning rate and the entropy bonus fall to zero over the budget
    gradient_clip: PositiveFloat | None = 0.5  # on the gradient's norm
    gamma: Share = 0.99  # the reward's discount
    entropy_weight: NonNegativeFloat = 0.0
    blocked_weight: NonNegativeFloat = 1.0  # of the loss that unlearns blocked actions
    # Times that, under a mask that learns. It comes to block only at the last moment, so its lessons are rare.
    edge_weight: NonNegativeFloat = 40.0
    # Offline: the lower, the more it favours the log's better actions. Null takes the log for the agent's own steps.
    offline_temperature: PositiveFloat | None = 1.0

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        features = Features(self.policy, spec.observations, spec.horizon, n_rows=0)
        widths = (features.n_numbers + features.n_flags, *self.policy.hidden, spec.actions.n)
        return super().memory(spec) | {
            "policy.hidden": 48 * sum(a * b for a, b in pairwise(widths)),  # an actor, two critics, and Adam's state
            "rows, update_every or policy.hidden": 8 * self._batch_steps(spec) * sum(widths),
        }

    def leak_weight(self, batch: Trajectories) -> float:
        return self.blocked_weight * (self.edge_weight if batch.filter_learns and batch.proposed.ndim == 2 else 1)

    def credit(self, advantage: np.ndarray, batch: Trajectories) -> np.ndarray:
        """What weighs each action's log probability: online, its advantage.

        A logged action recurs however unlikely the policy makes it, so a negative weight would push it down without
        end, and the policy onto actions that nobody took. It gets exp(advantage) instead (Peng et al. 2019).
        """
        if not (batch.logged and self.offline_temperature):
            return advantage
        weight = np.exp(np.minimum(standardised(advantage) / self.offline_temperature, _MAX_LOG_CREDIT))
        return weight / weight.mean()

    def fading(self, spent: float) -> float:
        return 1 - spent if self.anneal else 1.0


class _Flat(Stateful):
    """Adam on some weights, which it moves into one vector, and their `grad`s into another."""

    stateful = ("_adam",)

    def __init__(self, weights: list[nn.Parameter], rate: float | None, decay: float) -> None:
        self.rate, self.values = rate, nn.utils.parameters_to_vector(weights).detach()
        self._adam = Adam(self.values.numpy(), decay)
        nn.utils.vector_to_parameters(self.values, weights)
        grads = torch.from_numpy(self._adam.grad).split([w.numel() for w in weights])
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad.view_as(weight)

    def step(self, rate: float, clip: float | None) -> None:
        grad = self._adam.grad
        norm = check_finite(math.sqrt(grad.dot(grad)))
        if clip and norm > clip:
            grad *= clip / norm
        self._adam.step(rate)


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

    @property
    def vector(self) -> torch.Tensor:
        """The first group's weights, in place."""
        return self._groups[0].values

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
