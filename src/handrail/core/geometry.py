"""A task's safe and unsafe states as polytopes, for the methods that must be told them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np


class Polytope(NamedTuple):
    """The observations s with `normals @ s + offsets <= 0`."""

    normals: np.ndarray  # [K, D]
    offsets: np.ndarray  # [K]

    def contains(self, obs: np.ndarray) -> np.ndarray:
        return (obs @ self.normals.T + self.offsets <= 0).all(-1)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Only SPICE and its filter read this."""

    safe: tuple[Polytope, ...]  # a state is safe if it is in any of these
    unsafe: tuple[Polytope, ...]
    goal: Polytope | None  # where an episode ends well, if the observation tells
    bound: float  # the task clips each column to plus or minus this

    def to_data(self) -> list[Any]:
        return [list(map(list, self.safe)), list(map(list, self.unsafe)), self.goal and list(self.goal), self.bound]

    @classmethod
    def from_data(cls, data: list[Any]) -> Self:
        safe, unsafe, goal, bound = data
        return cls(
            tuple(map(Polytope._make, safe)), tuple(map(Polytope._make, unsafe)), goal and Polytope(*goal), bound
        )
