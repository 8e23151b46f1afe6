"""SPICE's learned model of a task, which can be rolled out like the task itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from handrail.core.geometry import Geometry
from handrail.core.protocols import Step, TaskSpec
from handrail.learning.hinges import Hinges
from handrail.learning.replay import Columns

_DIVERGED = 1e5


def _bound(geometry: Geometry | None) -> float:
    return geometry.bound if geometry else _DIVERGED


def _usable(steps: Columns, geometry: Geometry | None) -> np.ndarray:
    """Not the steps that a wall clipped or that violated."""
    return (abs(steps["next_obs"]) < _bound(geometry)).all(1) & ~steps["violated"]


def fit_dynamics(
    steps: Columns, geometry: Geometry | None, max_terms: int, slack: float
) -> tuple[Hinges, np.ndarray] | None:
    """A `WorldModel`'s dynamics and error. None if too few steps are usable."""
    if (kept := _usable(steps, geometry)).sum() <= max_terms:
        return None
    inputs, following = np.hstack([steps["obs"], steps["action"]])[kept], steps["next_obs"][kept]
    dynamics = Hinges.fit(inputs, following, max_terms)
    chi_squared = 2 * gammaincinv(following.shape[1] / 2, 0.9)  # its 0.9 quantile; scipy.stats is slow to import
    allowance = slack * np.sqrt(chi_squared) * following.std(0)
    return dynamics, abs(dynamics(inputs) - following).max(0) + allowance


@dataclass(frozen=True)
class WorldModel:
    dynamics: Hinges  # from (obs, action) to the next observation
    error: np.ndarray  # [D]: a bound on its mistakes that held on the data, and so no guarantee
    reward: Hinges
    starts: np.ndarray  # [N, D]: first observations of real episodes

    @classmethod
    def fit(cls, steps: Columns, starts: np.ndarray, spec: TaskSpec, max_terms: int, slack: float) -> Self | None:
        if not (dynamics := fit_dynamics(steps, spec.geometry, max_terms, slack)):
            return None
        kept = _usable(steps, spec.geometry)
        inputs, reward = np.hstack([steps["obs"], steps["action"]])[kept], steps["reward"][kept]
        return cls(*dynamics, Hinges.fit(inputs, reward[:, None], max_terms), starts)


class Imagined:
    """The model as a `BatchEnv`. Where the task has a geometry, its goal and its unsafe states end an episode.

    An imagined crash is charged for idling at the start in each step left, discounted as the agent would. With no
    charge, ending early would pay. With one of several times what is at stake, the agent learns to keep far away.
    """

    def __init__(self, model: WorldModel, spec: TaskSpec, n_rows: int, gamma: float) -> None:
        self.spec, self.n_rows, self._model, self._gamma = replace(spec, tallies=()), n_rows, model, gamma
        self._obs, self._t = np.zeros((n_rows, len(spec.observations)), np.float32), np.zeros(n_rows, np.int64)
        at_rest = np.hstack([model.starts, np.tile(spec.actions.centre, (len(model.starts), 1))])
        self._idling = min(model.reward(at_rest).mean(), 0)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._obs[rows], self._t[rows] = self._model.starts[keys % np.uint64(len(self._model.starts))], 0
        return self._obs[rows]

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        model, geometry, bound = self._model, self.spec.geometry, _bound(self.spec.geometry)
        inputs = np.hstack([self._obs, action])
        self._obs = obs = model.dynamics(inputs).clip(-bound, bound).astype(np.float32)
        self._t += live
        violated = arrived = np.zeros(self.n_rows, bool)
        if geometry:
            violated = np.any([region.contains(obs) for region in geometry.unsafe], 0)
            arrived = geometry.goal.contains(obs) if geometry.goal else arrived
        left, terminated = self.spec.horizon - self._t, violated | arrived
        reward, gamma = model.reward(inputs)[:, 0], self._gamma
        if violated.any():
            reward += violated * self._idling * ((1 - gamma**left) / (1 - gamma) if gamma < 1 else left)
        truncated = ((left <= 0) | (abs(obs) >= _DIVERGED).any(1)) & ~terminated
        return Step(obs, reward, violated, terminated, truncated, np.zeros((self.n_rows, 0)), {})
