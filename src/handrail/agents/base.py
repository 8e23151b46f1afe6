"""What every learning agent has: a budget, a policy and an update."""

from typing import Any, Protocol

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import nn
from torch.optim.adam import adam

from handrail.core.config import Config, Share
from handrail.core.protocols import TaskSpec
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import PolicyConfig, StoredPolicy, check_finite
from handrail.shields.correcting import CorrectingShield

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "amsgrad": False, "maximize": False, "fused": True}


class AgentConfig(Config):
    # The budget: training stops at whichever is set and reached first
    steps: PositiveInt | None = None
    episodes: PositiveInt | None = None
    rows: PositiveInt = 1  # episodes under way at once
    update_every: PositiveInt | None = None  # steps of each row; null waits for each row's episode to end

    policy: PolicyConfig = PolicyConfig()
    learning_rate: PositiveFloat = 1e-3  # Adam's
    anneal: bool = True  # the learning rate and the entropy bonus fall to zero over the budget
    gradient_clip: PositiveFloat | None = 0.5
    gamma: Share = 0.99
    entropy_weight: NonNegativeFloat = 0.0
    blocked_weight: NonNegativeFloat = 1.0  # of the loss that unlearns blocked actions
    greedy_when_trained: bool = True

    @model_validator(mode="after")
    def _has_budget(self) -> Any:
        if self.steps is None and self.episodes is None:
            raise ValueError("Give the agent a budget: set steps or episodes.")
        return self

    def unmet(self, spec: TaskSpec) -> str | None:
        """What the agent needs of a task, if this one lacks it."""
        return None

    def fading(self, spent: float) -> float:
        return 1 - spent if self.anneal else 1.0


class Agent(Protocol):
    @property
    def policy(self) -> StoredPolicy: ...

    @property
    def shield(self) -> CorrectingShield | None:
        """One that the agent learns as it goes, and keeps once trained."""

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        """Learn from the steps that follow the last batch's. `spent` is the budget's share used before them."""


class Optimiser:
    """Adam on `model` and `critics`, which may overlap. Given a rate or a decay, the critics are stepped apart."""

    def __init__(
        self,
        model: nn.Module,
        config: AgentConfig,
        critics: nn.Module | None = None,
        critic_rate: float | None = None,
        critic_decay: float = 0.0,
    ) -> None:
        self._config = config
        apart = set(critics.parameters()) if critics and (critic_rate or critic_decay) else set()
        weights = list(nn.ModuleList(filter(None, [model, critics])).parameters())
        self._weights = [w for w in weights if w not in apart] + [w for w in weights if w in apart]
        self._state = [(w, torch.zeros_like(w), torch.zeros_like(w), torch.zeros(())) for w in self._weights]
        n = len(weights) - len(apart)
        self._groups = [(slice(n), None, 0.0), (slice(n, None), critic_rate, 2 * critic_decay)]

    def descend(self, loss: torch.Tensor, spent: float) -> None:
        """Through torch's functions: on networks this small, its optimiser object costs more than the step."""
        config = self._config
        check_finite(loss.item())
        gradients = torch.autograd.grad(loss, self._weights, allow_unused=True)
        for part, steady, decay in self._groups:
            used = [(g, *state) for g, state in zip(gradients[part], self._state[part], strict=True) if g is not None]
            if not used:
                continue
            grads, weights, means, squares, counts = map(list, zip(*used, strict=True))
            grads = [grad.contiguous() for grad in grads]
            rate = steady or config.learning_rate * config.fading(spent)
            with torch.no_grad():
                if config.gradient_clip:
                    share = config.gradient_clip / (nn.utils.get_total_norm(grads, foreach=True) + 1e-6)
                    grads = [grad * share for grad in grads] if share < 1 else grads
                adam(weights, grads, means, squares, [], counts, lr=rate, weight_decay=decay, **_ADAM)
