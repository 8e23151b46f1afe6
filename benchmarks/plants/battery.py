"""A cell that is paid for its charging current: Joule heating of one lumped mass, with Newton's cooling.

Observation: charge, temperature (C), ambient (C), heat flow. The resistance is hidden. Action: current.
A step above 45 C is a violation, and ends nothing.
"""

from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings


class Battery(Plant):
    observation_space, action_space = readings(4), box(0, 1)
    horizon, violation_ends, fine = 100, False, 2
    limits: ClassVar[Limits] = {1: (None, 45)}

    def start(self, rng: np.random.Generator) -> Any:
        charge, ambient, warmer, resistance = rng.uniform([0.05, 20, 0, 0.8], [0.3, 36, 3, 1.3])
        return charge, ambient + warmer, ambient, 0, resistance

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        (current,), (charge, degrees, ambient, heat, resistance) = action, self.state
        heat += 0.3 * (2.4 * resistance * current**2 - heat)
        degrees += heat - 0.05 * (degrees - ambient) + rng.normal(0, 0.1)
        return (charge + 0.007 * current, degrees, ambient, heat, resistance), current

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        return np.clip([0.45 + 0.05 * (43.9 - obs[1])], 0, 0.8)
