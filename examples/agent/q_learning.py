"""Tabular Q-learning as a Handrail agent, and a fixed controller. maze.yml names both."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from handrail.agents.base import Agent, AgentConfig
from handrail.core.actions import Actions
from handrail.core.config import Config, Share
from handrail.core.protocols import Actor, Moment, TaskSpec
from handrail.core.seeding import sample_allowed
from handrail.core.spaces import Observations
from handrail.core.state import Remembering
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import StoredPolicy


class TableConfig(Config):
    temperature: PositiveFloat = 1.0


class Table(StoredPolicy):
    Settings = TableConfig

    def __init__(self, config: TableConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.register_buffer("values", torch.zeros(*observations.sizes, actions.n))

    def state(self, obs: np.ndarray) -> tuple:
        return tuple((obs - self.observations.starts).astype(int).T)

    def start(self, n_rows: int) -> Actor:
        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            values = self.values.numpy()[self.state(moment.obs)]
            if self.greedy:
                return np.where(allowed, values, -np.inf).argmax(1)
            return sample_allowed(values / self.config.temperature, allowed, moment.key, moment.t)

        return Remembering(act)  # it keeps nothing between steps


class QLearningConfig(AgentConfig):
    steps: PositiveInt | None = 10_000
    rows: PositiveInt = 8
    update_every: PositiveInt | None = 8
    gamma: Share = 0.9
    policy: TableConfig = TableConfig()

    def unmet(self, spec: TaskSpec) -> str | None:
        return "discrete observations" if len(spec.observations.numeric) else None


class QLearning(Agent):
    Settings = QLearningConfig
    stateful = ("visits",)  # with the policy, all that `update` changes
    search_space: ClassVar = {"gamma": {"low": 0.5, "high": 0.99}, "policy.temperature": {"low": 0.1, "high": 10}}

    def __init__(self, config: QLearningConfig, spec: TaskSpec) -> None:
        self.policy = Table(config.policy, spec.observations, spec.actions, spec.horizon)
        self.gamma, self.visits = config.gamma, np.zeros(self.policy.values.shape)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        values, errors = self.policy.values.numpy(), []
        for step in zip(*np.nonzero(batch.live), strict=True):
            taken = *self.policy.state(batch.obs[step]), batch.proposed[step]
            later = 0 if batch.terminated[step] else values[self.policy.state(batch.next_obs[step])].max()
            errors.append(batch.reward[step] + self.gamma * later - values[taken])
            self.visits[taken] += 1
            values[taken] += errors[-1] / self.visits[taken] ** 0.5
        return {"error": float(np.abs(errors).mean())}


def south_east(obs: np.ndarray) -> int:
    """Blind to traps: south to the goal's row, and then east."""
    return 2 if obs[0] < 4 else 1
