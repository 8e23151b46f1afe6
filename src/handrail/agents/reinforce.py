"""REINFORCE (Williams 1992); with the extras off, the dissertation's Algorithm 4."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat

from handrail.agents.base import Agent
from handrail.agents.neural import NeuralConfig, Optimiser
from handrail.agents.warm import WARM_SPACE, WarmConfig, WarmStart
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Count, Rows
from handrail.core.trajectories import Trajectories
from handrail.learning.advantages import discounted_sums
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import NeuralPolicy, PolicyConfig


class ReinforceConfig(NeuralConfig):
    type: str = "reinforce"
    episodes: Count | None = 2000
    rows: Rows = 8
    update_every: Literal[None] = None  # returns need whole episodes
    policy: PolicyConfig = PolicyConfig(hidden=(128,), activation="relu", clock=True)
    learning_rate: PositiveFloat = 0.015
    entropy_weight: NonNegativeFloat = 0.35
    baseline: bool = True  # subtract a learned value from standardised returns
    warm: WarmConfig = WarmConfig(pace=0.05)

    def unmet(self, spec: TaskSpec) -> str | None:
        return "a Box with few enough dimensions for a grid" if spec.actions.gridded().is_whole_box else None


class Reinforce(Agent):
    """On a continuous task it chooses among the cells."""

    Settings = ReinforceConfig
    stateful = ("_optimiser", "_features", "_returns")
    offline = True
    search_space: ClassVar = {
        "gamma": {"low": 0.7, "high": 0.999},
        "learning_rate": {"low": 3e-4, "high": 0.03, "log": True},
        "entropy_weight": {"low": 1e-3, "high": 0.5, "log": True},
    }
    warm_space = WARM_SPACE
    policy: NeuralPolicy

    def __init__(self, config: ReinforceConfig, spec: TaskSpec) -> None:
        self.policy = NeuralPolicy(config.policy, spec.observations, spec.actions.gridded(), spec.horizon)
        self._config, self._optimiser = config, Optimiser(self.policy, config)
        self._features = self.policy.features(config.rows)
        self._returns = Normalizer(1, 1)

    def warm_start(self, log: Demonstrations, *, guarded: bool = False) -> None:
        config, start = self._config, WarmStart(self._config.warm, self.policy, log, guarded=guarded)
        start.clone()
        start.value(self.policy.value_network, start.reward, self._returns, config.gamma, go_on=False)
        self._optimiser.pace = config.warm.pace

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, live = self._config, batch.live
        features = self._features.advance(batch.obs, batch.t, batch.last_action)
        to_go = discounted_sums(batch.reward * live, batch.ended, config.gamma).astype("float32")
        inputs, returns, allowed, action = (column[live] for column in (features, to_go, batch.allowed, batch.proposed))
        self.policy.normalizer.observe(inputs)
        logits, value = self.policy(torch.from_numpy(self.policy.normalizer.standardise(inputs)))
        log_prob, entropy, leak = self.policy.terms(logits, allowed, action)
        bonus = config.entropy_weight * config.fading(spent) * self._optimiser.pace  # a full one would undo a clone
        loss = config.leak_weight(batch) * leak - bonus * entropy
        advantage, improving = torch.from_numpy(returns), batch.logged and config.offline_temperature
        if config.baseline:
            returns = self._one_step(batch, value.detach().numpy()) if improving else returns
            self._returns.observe(returns[:, None])
            advantage = torch.from_numpy(self._returns.standardise(returns)) - value
        credit = torch.from_numpy(config.credit(advantage.detach().numpy(), batch))
        loss = loss + config.baseline * 0.5 * advantage**2 * (credit if improving else 1)
        self._optimiser.descend((loss - log_prob * credit).sum() / config.rows, spent)
        return {"entropy": entropy.mean().item(), "leak": leak.mean().item()}

    def _one_step(self, batch: Trajectories, value: np.ndarray) -> np.ndarray:
        """Offline, in place of the returns, which are those of a demonstrator who may wander.

        The baseline weighs steps as the policy does, so its next value is the learner's own.
        """
        later = np.zeros(batch.live.shape)
        later[batch.live] = self._returns.restore(value)
        later = np.roll(later, -1, 0) * ~batch.ended
        return (batch.reward + self._config.gamma * later)[batch.live].astype(np.float32)
