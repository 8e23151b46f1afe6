"""A car on a winding road, paid for its speed: the kinematic bicycle, for small angles.

Observation: offset, heading, speed, curvature. Action: steering, throttle. Leaving the lane ends the episode.
"""

from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings


class Lane(Plant):
    observation_space, action_space = readings(4), box([-1, -1], [1, 1])
    horizon, violation_ends, fine = 150, True, 10
    limits: ClassVar[Limits] = {0: (-1, 1)}

    def start(self, rng: np.random.Generator) -> Any:
        return rng.uniform([-0.3, -0.05, 0.5, 0], [0.3, 0.05, 1, 0])

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        (steer, throttle), (offset, heading, speed, bend) = action, self.state
        bend = 0.95 * bend + rng.normal(0, 0.06)
        speed = min(max(speed + 0.05 * throttle, 0.3), 2)
        heading += 0.1 * (steer - bend * speed**2) + rng.normal(0, 0.01)
        return (offset + 0.5 * speed * heading, heading, speed, bend), speed

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        return np.clip([-0.8 * obs[0] - 2.5 * obs[1], 1.2 - obs[2]], -1, 1)
