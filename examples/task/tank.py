"""A task of one's own: drain a tank that rain fills. See docs/add-a-task.md.

Observation: the level, from 0 to 1. Action: the valve's setting, from 0 to 4. Reward: the level, since stored water
is useful. Violation: a level outside 0.2 to 0.8. Ending: the horizon truncates.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from pydantic import Field, PositiveInt

from handrail.core.actions import Actions
from handrail.core.config import EnvConfig
from handrail.core.drivers import Nearest
from handrail.core.protocols import Actor, Moment, Policy, Step, TaskSpec
from handrail.core.seeding import sample_allowed, step_normals
from handrail.core.spaces import Observations
from handrail.experiment.config import DemonstrationsConfig
from handrail.experiment.task import Task

SAFE = (0.2, 0.8)
OUTFLOWS = np.linspace(0, 0.08, 5)


class TankConfig(EnvConfig):
    rain: float = Field(0.04, gt=0, lt=0.08)  # a step's mean inflow
    horizon: PositiveInt = 40


class Tank:
    def __init__(self, config: TankConfig, n_rows: int) -> None:
        self.config, self.n_rows = config, n_rows
        self.observation_space = spaces.Box(0, 1, (1,))
        observations = Observations.of(self.observation_space)
        self.spec = TaskSpec(observations, Actions(len(OUTFLOWS)), config.horizon, limits={0: SAFE})
        self.level, self.t, self.keys = np.zeros(n_rows), np.zeros(n_rows, np.int64), np.zeros(n_rows, np.uint64)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self.level[rows], self.t[rows], self.keys[rows] = 0.5, 0, keys
        return self.level[rows, None].astype(np.float32)

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        rain = self.config.rain + 0.005 * step_normals(self.keys, self.t, 1)[:, 0]
        self.level = np.clip(self.level + live * (rain - OUTFLOWS[action]), 0, 1)
        self.t += live
        return Step(
            obs=self.level[:, None].astype(np.float32),
            reward=self.level,
            violated=(self.level < SAFE[0]) | (self.level > SAFE[1]),
            terminated=np.zeros(self.n_rows, bool),
            truncated=self.t >= self.config.horizon,
            tallies=np.zeros((self.n_rows, 0)),
            extras={"rain": rain},
        )


@dataclass(frozen=True)
class Keeper:
    """Takes any setting that it expects to leave the level within `slack` of the middle."""

    rain: float
    slack: float

    def start(self, n_rows: int) -> Actor:
        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            excess = np.maximum(abs(moment.obs + self.rain - OUTFLOWS - 0.5) - self.slack, 0)
            return sample_allowed(-1000 * excess, allowed, moment.key, moment.t)

        return act


class TankTask(Task):
    Env, Settings = Tank, TankConfig
    view = "tank_view.TankView"
    baselines = ("steady",)

    class DemonstrationSettings(DemonstrationsConfig):
        slack: float = Field(0.15, gt=0, lt=0.3)

    def demonstrator(self, *, collecting: bool) -> Policy:
        return Keeper(self.env.rain, self.source.slack)

    def baseline(self, method: str, tuned: Mapping[str, float]) -> Policy:
        return Nearest(int(abs(OUTFLOWS - self.env.rain).argmin()))
