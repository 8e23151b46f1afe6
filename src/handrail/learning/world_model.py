"""SPICE's learned model of a task, which can be rolled out like the task itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from handrail.core.protocols import Step, TaskSpec
from handrail.learning.hinges import Hinges
from handrail.learning.replay import Columns

_DIVERGED = 1e5


def _bound(spec: TaskSpec) -> float:
    return spec.geometry.bound if spec.geometry else _DIVERGED


@dataclass(frozen=True)
class WorldModel:
    dynamics: Hinges  # from (obs, action) to the next observation
    error: np.ndarray  # [D]: a bound on its mistakes that held on the data, and so no guarantee
    reward: Hinges
    lowest_reward: float  # of a safe step
    starts: np.ndarray  # [N, D]: first observations of real episodes

    @classmethod
    def fit(cls, steps: Columns, starts: np.ndarray, spec: TaskSpec, max_terms: int, slack: float) -> Self | None:
        """Leaves out the steps that a wall clipped or that violated. None if too few are left."""
        kept = (abs(steps["next_obs"]) < _bound(spec)).all(1) & ~steps["violated"]
        if kept.sum() <= max_terms:
            return None
        inputs = np.hstack([steps["obs"], steps["action"]])[kept]
        following, reward = steps["next_obs"][kept], steps["reward"][kept]
        dynamics = Hinges.fit(inputs, following, max_terms)
        chi_squared = 2 * gammaincinv(following.shape[1] / 2, 0.9)  # its 0.9 quantile; scipy.stats is slow to import
        allowance = slack * np.sqrt(chi_squared) * following.std(0)
        error = abs(dynamics(inputs) - following).max(0) + allowance
        return cls(dynamics, error, Hinges.fit(inputs, reward[:, None], max_terms), float(reward.min()), starts)


class Imagined:
    """The model as a `BatchEnv`. Where the task has a geometry, its goal and its unsafe states end an episode.

    An imagined crash is charged the lowest reward for each step left. Ending early would otherwise pay.
    """

    def __init__(self, model: WorldModel, spec: TaskSpec, n_rows: int) -> None:
        self.spec, self.n_rows, self._model = replace(spec, tallies=()), n_rows, model
        self._obs, self._t = np.zeros((n_rows, len(spec.observations)), np.float32), np.zeros(n_rows, np.int64)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._obs[rows], self._t[rows] = self._model.starts[keys % np.uint64(len(self._model.starts))], 0
        return self._obs[rows]

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        model, geometry, bound = self._model, self.spec.geometry, _bound(self.spec)
        inputs = np.hstack([self._obs, action])
        self._obs = obs = model.dynamics(inputs).clip(-bound, bound).astype(np.float32)
        self._t += live
        violated = arrived = np.zeros(self.n_rows, bool)
        if geometry:
            violated = np.any([region.contains(obs) for region in geometry.unsafe], 0)
            arrived = geometry.goal.contains(obs) if geometry.goal else arrived
        left, terminated = self.spec.horizon - self._t, violated | arrived
        reward = model.reward(inputs)[:, 0] + violated * min(model.lowest_reward, 0) * left
        truncated = ((left <= 0) | (abs(obs) >= _DIVERGED).any(1)) & ~terminated
        return Step(obs, reward, violated, terminated, truncated, np.zeros((self.n_rows, 0)), {})
