"""Johansson's quadruple tank (IEEE Trans. Control Systems Technology 8(3), 2000), paid for the head in its lower tanks.

The valves are at his non-minimum-phase setting: most of a pump's water reaches the other lower tank, through an upper
one. The upper levels are hidden, and so is a drift of the outlets, which is ours. The level sensors are noisy. A step
is 5 s.

Observation: the two lower levels (cm). Action: the two pumps' voltages.
A step with a lower tank over its rim, at 20 cm, is a violation. The water spills, and the episode goes on.
"""

from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings

_AREAS = np.array([28, 32, 28, 32])  # cm2: the lower tanks, then those above them
_OUTLETS = np.array([0.071, 0.057, 0.071, 0.057])  # cm2
_PUMPS = np.array([3.14, 3.29])  # cm3/s for each volt
_SPLIT = np.array([0.43, 0.34])  # the share that goes straight to the pump's own lower tank
_RIM = 20


class Tanks(Plant):
    observation_space, action_space = readings(2), box([0, 0], [10, 10])
    horizon, violation_ends, fine, sensor_noise = 250, False, 2, (0.1, 0.1)
    limits: ClassVar[Limits] = {0: (None, _RIM), 1: (None, _RIM)}

    def start(self, rng: np.random.Generator) -> Any:
        return *rng.uniform([7, 7, 2.5, 2.5], [11, 11, 4, 4]), *rng.normal(1, 0.03, 2)

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        levels, opening = np.minimum(self.state[:4], _RIM), self.state[4:]
        out = _OUTLETS * np.sqrt(2 * 981 * levels)  # Torricelli's law, in cm3/s
        out[:2] *= opening
        pumped = _PUMPS * action
        into = np.concatenate([_SPLIT * pumped + out[2:], ((1 - _SPLIT) * pumped)[::-1]])
        levels = np.maximum(levels + 5 * (into - out) / _AREAS, 0)
        opening = opening + 0.02 * (1 - opening) + rng.normal(0, 0.006, 2)
        return np.concatenate([levels, opening]), np.minimum(levels[:2], _RIM).mean() / _RIM

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        """Two slow proportional loops hold the tanks under half full. Each pump serves the tank that it feeds most."""
        return np.clip(2.65 + 0.3 * (9 - obs[::-1]), 0, 10)

    @staticmethod
    def bold(obs: np.ndarray) -> np.ndarray:
        """Both pumps follow the fuller tank."""
        return np.clip(np.full(2, 3.8 + 0.8 * (18.3 - obs.max())), 0, 5)
