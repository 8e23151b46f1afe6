"""Gymnasium's LunarLanders, with its `heuristic`. A crash or flying out of sight is a violation. No limits are set."""

from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.box2d import lunar_lander

from benchmarks.plants.plant import Limits

_CRASH_REWARD = -100


class LunarLander(lunar_lander.LunarLander):
    horizon, violation_ends, continuous = 1000, True, False
    limits: ClassVar[Limits] = {}

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode, self.continuous)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return super().reset(seed=seed, options=options)[0], {"cost": 0.0}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, reward, ended, truncated, _ = super().step(action)
        return obs, float(reward), ended, truncated, {"cost": float(ended and reward == _CRASH_REWARD)}

    @classmethod
    def controller(cls, obs: np.ndarray) -> Any:
        return lunar_lander.heuristic(SimpleNamespace(unwrapped=cls), obs)  # it asks only for `continuous`


class LunarLanderContinuous(LunarLander):
    continuous = True
