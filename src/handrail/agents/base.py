"""What every learning agent has: a budget, a policy and an update."""

from typing import Any, Protocol

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from handrail.core.config import Config, Share
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import NeuralPolicy, PolicyConfig, check_finite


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

    def fading(self, spent: float) -> float:
        return 1 - spent if self.anneal else 1.0


class Agent(Protocol):
    policy: NeuralPolicy

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        """Learn from the steps that follow the last batch's. `spent` is the budget's share used before them."""


class Optimiser:
    def __init__(self, policy: NeuralPolicy, config: AgentConfig) -> None:
        self._config, self._parameters = config, list(policy.parameters())
        self._adam = torch.optim.Adam(self._parameters, eps=1e-5, fused=True)

    def descend(self, loss: torch.Tensor, spent: float) -> None:
        check_finite(loss.item())
        self._adam.param_groups[0]["lr"] = self._config.learning_rate * self._config.fading(spent)
        self._adam.zero_grad()
        loss.backward()
        if self._config.gradient_clip:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._config.gradient_clip, foreach=True)
        self._adam.step()
