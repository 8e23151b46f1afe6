"""Six unstable first-order axes, paid for staying high.

Observation: each axis's position. Action: each axis's thrust. Any axis beyond 1 ends the episode.
"""

from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings


class Thrusters(Plant):
    observation_space, action_space = readings(6), box([-1] * 6, [1] * 6)
    horizon, violation_ends, fine = 50, True, 0
    limits: ClassVar[Limits] = dict.fromkeys(range(6), (-1, 1))

    def start(self, rng: np.random.Generator) -> Any:
        return rng.uniform(-0.7, 0.7, 6)

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        state = 1.1 * self.state + 0.3 * action + rng.normal(0, 0.03, 6)
        return state, 1 + state.mean()

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        return np.clip(-obs, -1, 1)
