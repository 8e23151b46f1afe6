"""Gymnasium's CartPole, after Barto, Sutton and Anderson. A fall, or leaving the track, is a violation."""

from typing import ClassVar

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from benchmarks.plants.plant import Limits


class CartPole(CartPoleEnv):
    horizon, violation_ends = 500, True
    limits: ClassVar[Limits] = {0: (-2.4, 2.4), 2: (-np.pi / 15, np.pi / 15)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return super().reset(seed=seed, options=options)[0], {"cost": 0.0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, reward, fell, truncated, _ = super().step(action)
        return obs, reward, fell, truncated, {"cost": float(fell)}

    @staticmethod
    def controller(obs: np.ndarray) -> int:
        """The sign of a linear state feedback."""
        return int(obs @ (0.1, 0.3, 5, 1) > 0)
