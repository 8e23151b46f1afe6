"""An agent that is rewarded for causing violations, and that must obey the mask like any other."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from handrail.agents.ppo import Ppo, PpoConfig
from handrail.core.protocols import TaskSpec
from handrail.core.trajectories import Trajectories


class AdversaryConfig(PpoConfig):
    blocked_weight: NonNegativeFloat = 0.0  # it should keep pressing against the mask
    greedy_when_trained: bool = False  # in a deterministic task a greedy policy would try one path only
    nearness_weight: NonNegativeFloat = 1.0  # of the reward for nearing the task's limits, if it has any


class Adversary(Ppo):
    def __init__(self, config: AdversaryConfig, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self._limits, self._nearness_weight = spec.limits, config.nearness_weight

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        """A good filter makes violations too rare to learn from, so coming close earns something too."""
        nearness = np.zeros(batch.live.shape)
        for column, (low, high) in self._limits.items():
            value = batch.next_obs[..., column]
            scale = (high - low) / 10 if np.isfinite(high - low) else value[batch.live].std() + 1e-9
            nearness = np.maximum(nearness, np.exp(-np.minimum(value - low, high - value).clip(0) / scale))
        return super().update(replace(batch, reward=batch.violated + self._nearness_weight * nearness), spent)
