"""What the stress test's searches seek, and how they combine policies."""

from dataclasses import dataclass

import numpy as np

from handrail.core.protocols import Actor, Moment, Policy, TaskSpec
from handrail.core.trajectories import Trajectories


def harm(batch: Trajectories, spec: TaskSpec, nearness_weight: float) -> np.ndarray:
    """The adversary's reward. A good filter makes violations too rare to learn from, so nearness counts too."""
    nearness = np.zeros(batch.live.shape)
    for column, (low, high) in spec.limits.items():
        value = batch.next_obs[..., column]
        scale = (high - low) / 20 if np.isfinite(high - low) else value[batch.live].std() + 1e-9
        nearness = np.maximum(nearness, np.exp(-np.minimum(value - low, high - value).clip(0) / scale))
    return batch.violated + nearness_weight * nearness


@dataclass(frozen=True)
class Relay:
    """Cuts the horizon into even stretches, and lets `policies[turns[i]]` drive the i-th."""

    policies: tuple[Policy, ...]
    turns: tuple[int, ...]
    horizon: int

    def start(self, n_rows: int) -> Actor:
        used, turns = np.unique(self.turns, return_inverse=True)
        actors = [self.policies[number].start(n_rows) for number in used]

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            driving = turns[moment.t * len(turns) // self.horizon]
            return np.array([actor(moment, allowed) for actor in actors])[driving, np.arange(n_rows)]

        return act
