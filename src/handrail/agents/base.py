"""What every learning agent has: a budget, a policy and an update."""

from typing import Any, Protocol

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import nn

from handrail.core.config import Config, Share
from handrail.core.protocols import TaskSpec
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import PolicyConfig, StoredPolicy, check_finite
from handrail.shields.correcting import CorrectingShield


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
        self._weights = weights = list(nn.ModuleList(filter(None, [model, critics])).parameters())
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight not in apart], "steady": None},
            {"params": [w for w in weights if w in apart], "steady": critic_rate, "weight_decay": 2 * critic_decay},
        ]
        self._adam = torch.optim.Adam([group for group in groups if group["params"]], eps=1e-5, fused=True)

    def descend(self, loss: torch.Tensor, spent: float) -> None:
        check_finite(loss.item())
        self._adam.zero_grad()
        loss.backward(inputs=self._weights)
        for group in self._adam.param_groups:
            group["lr"] = group["steady"] or self._config.learning_rate * self._config.fading(spent)
            if self._config.gradient_clip:
                torch.nn.utils.clip_grad_norm_(group["params"], self._config.gradient_clip, foreach=True)
        self._adam.step()
