"""A task's safe and unsafe states as polytopes, for the methods that must be told them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Polytope(NamedTuple):
    """The observations s with `normals @ s + offsets <= 0`."""

    normals: np.ndarray  # [K, D]
    offsets: np.ndarray  # [K]

    def contains(self, obs: np.ndarray) -> np.ndarray:
        return (obs @ self.normals.T + self.offsets <= 0).all(-1)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Only SPICE reads this. The Safety Transformer never does."""

    safe: tuple[Polytope, ...]  # a state is safe if it is in any of these
    unsafe: tuple[Polytope, ...]
    goal: Polytope | None  # where an episode ends well, if the observation tells
    bound: float  # the task clips each column to plus or minus this
