"""An agent that is rewarded for causing violations, and that must obey the mask like any other."""

from collections import Counter
from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from handrail.agents.ppo import Ppo, PpoConfig
from handrail.core.config import Share
from handrail.core.drivers import harm
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Count, Repeats, RepeatsOrZero, Rows, StepCount
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import PolicyConfig


class AdversaryConfig(PpoConfig):
    type: str = "handrail.agents.adversary:Adversary"
    steps: StepCount | None = 50_000
    rows: Rows = 32
    update_every: PositiveInt | None = 24
    policy: PolicyConfig = PolicyConfig(clock=True)
    learning_rate: PositiveFloat = 0.01
    entropy_weight: NonNegativeFloat = 0.1
    gamma: Share = 0.95
    blocked_weight: NonNegativeFloat = 0.0  # it should keep pressing against the mask
    greedy_when_trained: bool = False  # in a deterministic task a greedy policy would try one path only
    nearness_weight: NonNegativeFloat = 0.25  # of the reward for nearing the task's limits, if it has any
    novelty_weight: NonNegativeFloat = 0.02  # of a fading reward for rarely tried moves, where states are discrete
    # After PPO, a search hands stretches of the episode to the lowest or highest driver where that harms more.
    stretches: Repeats = 6
    sweeps: RepeatsOrZero = 1
    search_episodes: Count = 64


class Adversary(Ppo):
    Settings = AdversaryConfig
    stateful = ("_tried",)

    def __init__(self, config: AdversaryConfig, spec: TaskSpec) -> None:
        # It chooses cells where there are any, like the other drivers.
        super().__init__(config, replace(spec, continuous=spec.actions.is_whole_box))
        self._spec, self._aims = spec, config
        self._tried: Counter[bytes] = Counter()

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        reward = harm(batch, self._spec, self._aims.nearness_weight)
        if not len(self._spec.observations.numeric):
            moves = [move.tobytes() for move in np.dstack([batch.obs, batch.t, batch.proposed])[batch.live]]
            self._tried.update(moves)
            rarity = 1 / np.array([self._tried[move] for move in moves])
            reward[batch.live] += self._aims.novelty_weight * (1 - spent) * rarity
        return super().update(replace(batch, reward=reward), spent)
