"""A milk pasteuriser, paid for its throughput: an effectiveness-NTU heat exchanger, then a holding tube.

The exchanger's law is as in Incropera et al., Fundamentals of Heat and Mass Transfer; the sizes are ours. Steam heats a
loop of water, which heats the milk. The tube delays the milk by 15 s at full flow and 60 s at the least, and what it
holds is hidden. A step is 3 s.

Observation: the milk leaving the tube (C), the water (C), the flow (kg/s), the milk coming in (C).
Action: the flow to pump (kg/s), steam (kW).
A step in which milk leaves below 72 C or scorched, above 80 C, is a violation. It is diverted, and the episode goes on.
"""

import math
from collections import deque
from typing import Any, ClassVar

import numpy as np

from benchmarks.plants.plant import Limits, Plant, box, readings

_MILK = 3.9  # kJ/(kg K)
_WATER = 400  # kJ/K
_EXCHANGE = 12  # kW/K
_TUBE_KG = 60
_MOST_STEAM = 170  # kW, which is too little for full flow
_SECONDS = 3


def _effectiveness(flow: float) -> float:
    return 1 - math.exp(-_EXCHANGE / (_MILK * flow))


def _water_for(milk: float, flow: float, feed: float) -> float:
    return feed + (milk - feed) / _effectiveness(flow)


def _steam(obs: np.ndarray, milk: float) -> float:
    _, water, flow, feed = obs
    return min(max(_MILK * flow * (milk - feed) + 20 * (_water_for(milk, flow, feed) - water), 0), _MOST_STEAM)


class Pasteuriser(Plant):
    observation_space, action_space = readings(4), box([1, 0], [4, _MOST_STEAM])
    horizon, violation_ends, fine = 200, False, 2
    limits: ClassVar[Limits] = {0: (72, 80)}

    def start(self, rng: np.random.Generator) -> Any:
        milk, flow, feed = rng.uniform(75, 77), rng.uniform(1.4, 1.7), rng.normal(60, 1)
        self._pumped_kg = 0.0
        self._tube = deque([(0.0, milk), (_TUBE_KG, milk)])  # parcels: the kg pumped when each leaves, and its degrees
        return milk, _water_for(milk, flow, feed), flow, feed

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        (wanted, steam), (_, water, flow, feed) = action, self.state.tolist()
        flow += 0.5 * (wanted - flow)
        feed += 0.02 * (60 - feed) + rng.normal(0, 0.2)
        rise = _effectiveness(flow) * (water - feed)
        water += _SECONDS * (steam - _MILK * flow * rise) / _WATER
        self._pumped_kg += _SECONDS * flow
        self._tube.append((self._pumped_kg + _TUBE_KG, feed + rise))
        while self._tube[1][0] <= self._pumped_kg:
            self._tube.popleft()
        return (self._tube[0][1], water, flow, feed), flow / 4

    @staticmethod
    def controller(obs: np.ndarray) -> np.ndarray:
        """A low, fixed flow, and steam by feedforward with a proportional trim."""
        return np.array([1.6, _steam(obs, 76)])

    @staticmethod
    def bold(obs: np.ndarray) -> np.ndarray:
        """The most flow that the water's heat allows."""
        _, water, _, feed = obs
        needed = np.clip((73.5 - feed) / (water - feed), 0.1, 0.99)  # effectiveness
        return np.array([np.clip(-_EXCHANGE / (_MILK * math.log(1 - needed)), 1, 4), _steam(obs, 76)])
