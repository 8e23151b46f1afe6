"""The exothermic stirred tank of Seborg et al., Process Dynamics and Control, paid for its conversion.

The reaction's constants are the book's. The jacket's lag and the drift of the feed's temperature, which is hidden, are
ours. Above about 335 K the tank is unstable without feedback. A step is 3 s.

Observation: reactant (mol/L), temperature (K), the jacket's temperature (K). Action: the coolant's temperature (K).
Passing 358 K trips the plant, which ends the episode.
"""

import math
from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings

_HEAT = 5e4 / 239  # K for each mol/L that reacts
_COOLING = 5e4 / 23900  # 1/min
_JACKET_MINUTES = 0.1
_PARTS, _MINUTES = 5, 0.01  # of a step


def _rate(kelvin: float) -> float:
    """Arrhenius's law, in 1/min."""
    return 7.2e10 * math.exp(-8750 / kelvin)


class Reactor(Plant):
    observation_space, action_space = readings(3), box(270, 340)
    horizon, violation_ends, fine = 200, True, 10
    limits: ClassVar[Limits] = {1: (None, 358)}

    def start(self, rng: np.random.Generator) -> Any:
        degrees = rng.uniform(322, 330)
        return 1 / (1 + _rate(degrees)), degrees, 300, rng.normal(350, 1.5)

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        reactant, degrees, jacket, feed = self.state.tolist()
        for _ in range(_PARTS):
            reacted = _rate(degrees) * reactant
            reactant += _MINUTES * (1 - reactant - reacted)  # the feed, of 1 mol/L, replaces the volume once a minute
            degrees += _MINUTES * (feed - degrees + _HEAT * reacted + _COOLING * (jacket - degrees))
            jacket += _MINUTES * (action[0] - jacket) / _JACKET_MINUTES
        feed += 0.02 * (350 - feed) + rng.normal(0, 0.3)
        return (reactant, degrees, jacket, feed), 1 - reactant

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        """Proportional control, below the temperature at which the tank turns unstable."""
        return np.clip([302.5 + 3 * (332 - obs[1])], 270, 340)

    @staticmethod
    def bold(obs: np.ndarray) -> np.ndarray:
        """Feedback linearisation, up a ramp that burns off the stored reactant first."""
        reactant, degrees, jacket = obs
        wanted = np.clip(4 * (min(353, 340 + 50 * (0.8 - reactant)) - degrees), -40, 15)  # K/min
        needed = degrees + (wanted - (350 - degrees) - _HEAT * _rate(degrees) * reactant) / _COOLING
        return np.clip([needed + 1.5 * (needed - jacket)], 270, 340)
