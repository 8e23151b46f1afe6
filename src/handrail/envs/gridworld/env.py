"""The navigation task of the dissertation's section 4.1.

Observation: (row, column). Action: north, east, south, west or pause; a move into a wall stays in place.
Reward: `step_reward`, `progress_reward` for each cell gained on the goal (or minus it for one lost), and
`goal_reward` or `trap_reward` on arrival.
Violation: arriving on a trap, wherever the mobile one is at the time of arrival.
Ending: a trap or the goal terminates; the horizon truncates.
"""

from functools import cached_property
from typing import Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, PositiveInt, model_validator

from handrail.core.actions import Actions
from handrail.core.config import EnvConfig
from handrail.core.protocols import Extremes, Ratio, Step, TaskSpec
from handrail.core.spaces import Observations
from handrail.envs.registered import OneRow

ACTION_NAMES = ("north", "east", "south", "west", "pause")
_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])
Cell = tuple[int, int]


class GridworldConfig(EnvConfig):
    type: str = "gridworld"
    rows: int = Field(5, ge=1, le=100)
    columns: int = Field(5, ge=1, le=100)
    start: Cell = (0, 0)
    goal: Cell = (4, 4)
    traps: tuple[Cell, ...] = ((3, 3), (4, 2))
    mobile_trap: tuple[Cell, ...] = ((0, 2), (1, 2), (2, 2))  # the cells that it visits in turn
    mobile_trap_dwell: PositiveInt = 3  # steps on each cell
    horizon: int = Field(24, ge=1, le=1000)
    step_reward: float = -0.1
    progress_reward: float = 1.0  # with a reward at the goal alone, REINFORCE seldom finds it
    goal_reward: float = 10.0
    trap_reward: float = -2.5  # a trap must cost more than the steps that it saves

    @model_validator(mode="after")
    def _playable(self) -> Self:
        for cell in (self.start, self.goal, *self.traps, *self.mobile_trap):
            if not (0 <= cell[0] < self.rows and 0 <= cell[1] < self.columns):
                raise ValueError(f"The cell {cell} is off the {self.rows} by {self.columns} grid; count from 0.")
        if self.start in (self.goal, *self.traps, *self.mobile_trap[:1]):
            raise ValueError(f"The start {self.start} is on the goal or a trap.")
        if Layout(self).shortest > self.horizon:
            raise ValueError(f"No safe path reaches the goal {self.goal} within the horizon of {self.horizon}.")
        return self


class Layout:
    """The rules as tables over time and cells. Cells are numbered row by row."""

    def __init__(self, config: GridworldConfig) -> None:
        self.config = config
        self.coordinates = np.argwhere(np.ones((config.rows, config.columns)))
        self.start, self.goal = self.cell(np.array([config.start, config.goal]))
        corner = config.rows - 1, config.columns - 1
        self.successor = self.cell(np.clip(self.coordinates[:, None] + _MOVES, 0, corner))  # [cell, action]
        self.trapped = np.zeros((config.horizon + 1, len(self.coordinates)), bool)  # [t, cell]
        self.trapped[:, self.cell(np.reshape(config.traps, (-1, 2)))] = True
        if config.mobile_trap:
            t = np.arange(config.horizon + 1)
            route = self.cell(np.array(config.mobile_trap))
            self.trapped[t, route[t // config.mobile_trap_dwell % len(route)]] = True

    def cell(self, obs: np.ndarray) -> np.ndarray:
        return (obs[..., 0] * self.config.columns + obs[..., 1]).astype(np.int64)

    def avoiding(self, forbidden: np.ndarray) -> np.ndarray:
        """Moves [t, cell, action] after which the places `forbidden` [t, cell] can be avoided to the end."""
        moves = np.zeros((self.config.horizon, *self.successor.shape), bool)
        viable = ~forbidden[-1]
        for t in reversed(range(self.config.horizon)):
            moves[t] = viable[self.successor]
            moves[t, self.goal] = True
            viable = moves[t].any(1) & ~forbidden[t]
        return moves

    @cached_property
    def arrival(self) -> np.ndarray:
        """The earliest time at which the goal can be reached safely from [t, cell]; infinite if never."""
        arrival = np.full(self.trapped.shape, np.inf)
        for t in reversed(range(len(arrival))):
            if t < self.config.horizon:
                arrival[t] = arrival[t + 1][self.successor].min(1)
            arrival[t, self.goal] = t
            arrival[t, self.trapped[t]] = np.inf
        return arrival

    @property
    def shortest(self) -> float:
        return float(self.arrival[0, self.start])


class Gridworld:
    def __init__(self, config: GridworldConfig, n_rows: int) -> None:
        self.n_rows = n_rows
        self.layout = Layout(config)
        self.observation_space = spaces.MultiDiscrete([config.rows, config.columns])
        distance = abs(self.layout.coordinates - config.goal).sum(1)
        parts = (  # of a return, each with the values that it can take
            config.step_reward * np.array([1, config.horizon]),
            config.progress_reward * (distance[self.layout.start] - distance),
            np.array([0, config.goal_reward, config.trap_reward]),
        )
        self.spec = TaskSpec(
            Observations.of(self.observation_space),
            Actions(len(ACTION_NAMES)),
            config.horizon,
            tallies=("goals",),
            metrics={"goal_rate": Ratio("goals", "episodes")},
            extremes=Extremes((sum(map(min, parts)), sum(map(max, parts))), violations=1, goals=1),
        )
        self.extras: dict[str, np.ndarray] = {}
        self._obs = self.layout.coordinates.astype(np.float32)
        gained = distance[:, None] - distance[self.layout.successor]
        self._move_reward = config.step_reward + config.progress_reward * gained
        self._cell = np.zeros(n_rows, np.int64)
        self._t = np.zeros(n_rows, np.int64)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._cell[rows], self._t[rows] = self.layout.start, 0
        return self._obs[self._cell[rows]]

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        layout, config = self.layout, self.layout.config
        self._t += live
        reward = self._move_reward[self._cell, action]
        self._cell = layout.successor[self._cell, action]
        trapped = layout.trapped[self._t, self._cell]
        arrived = (self._cell == layout.goal) & ~trapped
        terminated = trapped | arrived
        reward += config.goal_reward * arrived + config.trap_reward * trapped
        truncated = (self._t >= config.horizon) & ~terminated
        return Step(self._obs[self._cell], reward, trapped, terminated, truncated, arrived[:, None] * 1.0, {})


class GridworldEnv(OneRow):
    Batch, Settings = Gridworld, GridworldConfig
