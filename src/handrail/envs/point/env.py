"""The thesis's static tasks (section 5.2.2): a point mass that accelerates in the plane.

Observation: (x, y, vx, vy); in `car_racing`, also whether the checkpoint has been passed.
Action: the acceleration (ax, ay), each from -1 to 1, held for 0.02 s.
Reward: minus the L1 distance still to go, and `crash_reward` on a violation.
Violation: touching the square [1, 2] x [1, 2]; in `road_2d`, reaching the speed limit.
Ending: a violation or the goal terminates; the horizon truncates. The goal is x >= 3 and y >= 3. In `car_racing`
that is the checkpoint, and the goal is back at x <= 0 and y <= 0.
"""

from typing import Literal

import numpy as np
from gymnasium import spaces
from numba import njit
from pydantic import Field, PositiveFloat

from handrail.core.actions import Actions
from handrail.core.config import EnvConfig
from handrail.core.geometry import Geometry, Polytope
from handrail.core.protocols import Extremes, Ratio, Step, TaskSpec
from handrail.core.seeding import uniform
from handrail.core.spaces import Observations
from handrail.envs.registered import OneRow

DT = 0.02
CORNER = 3.0  # both coordinates of the goal's corner
OBSTACLE = (1.0, 2.0)  # from and to, on both axes
_MARGIN = 0.01  # between the safe and the unsafe polytopes
_PUBLISHED_LIMIT = 10.0
_FORESIGHT = 100  # steps that an agent weighs, at the usual discount of 0.99


class PointConfig(EnvConfig):
    type: str = "point"
    course: Literal["mid_obstacle", "car_racing", "road_2d"] = "mid_obstacle"
    # With the original's defects: a crash costs nothing, the checkpoint is not observed, and the limit of
    # road_2d is 10 and is tested on the position
    published: bool = False
    horizon: int | None = Field(None, ge=1, le=100_000)  # null is the course's own
    # null is the discounted return of idling at the start. Were it less, crashing would pay; far more, standing still.
    crash_reward: float | None = None
    speed_limit: PositiveFloat | None = None  # road_2d; null is 2
    action_cells: int = Field(7, ge=2, le=100)  # on each axis of the grid that a filter masks

    @property
    def lap(self) -> bool:
        return self.course == "car_racing"

    @property
    def road(self) -> bool:
        return self.course == "road_2d"

    @property
    def steps(self) -> int:
        # A lap takes over 300 steps at best, so the published 400 leave no room for a slower demonstrator.
        return self.horizon or (300 if self.road else 800 if self.lap and not self.published else 400)

    @property
    def limit(self) -> float:
        return self.speed_limit or (_PUBLISHED_LIMIT if self.published else 2.0)

    @property
    def penalty(self) -> float:
        if self.crash_reward is not None:
            return self.crash_reward
        return 0.0 if self.published else -2 * CORNER * (1 + self.lap) * _FORESIGHT


@njit(cache=True)
def _draw_starts(state: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> None:
    for i, row in enumerate(rows):
        for d in range(4):
            state[row, d] = 0.2 * uniform(keys[i], d) - 0.1
        state[row, 4] = 0


@njit(cache=True)
def _advance(
    state: np.ndarray,
    action: np.ndarray,
    live: np.ndarray,
    lap: bool,
    limited: int,
    limit: float,
    bound: float,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewards, violations and arrivals. `limited` is the first of the two columns under `limit`, or -1."""
    reward, violated, arrived = np.zeros(len(live)), np.zeros(len(live), np.bool_), np.zeros(len(live), np.bool_)
    for row in np.flatnonzero(live):
        s = state[row]
        for d in range(2):
            s[d] += DT * s[d + 2]
            s[d + 2] += DT * min(max(action[row, d], -1.0), 1.0)
        x, y = s[0], s[1]
        done = x >= CORNER and y >= CORNER
        to_go = abs(x - CORNER) + abs(y - CORNER)
        if lap:
            s[4] = max(s[4], done)
            done = s[4] > 0 and x <= 0 and y <= 0
            to_go = abs(x) + abs(y) if s[4] else 2 * CORNER + to_go
        if limited < 0:
            violated[row] = OBSTACLE[0] <= x <= OBSTACLE[1] and OBSTACLE[0] <= y <= OBSTACLE[1]
        else:
            violated[row] = s[limited] ** 2 + s[limited + 1] ** 2 >= limit**2
        reward[row], arrived[row] = penalty * violated[row] - to_go, done and not violated[row]
        for d in range(4):
            s[d] = min(max(s[d], -bound), bound)
    return reward, violated, arrived


def _geometry(config: PointConfig, width: int, bound: float) -> Geometry:
    axes = np.eye(width)
    x, y = axes[:2]
    goal: Polytope | None = Polytope(-axes[:2], np.full(2, CORNER))
    if config.lap:
        goal = None if config.published else Polytope(np.array([x, y, -axes[4]]), np.array([0, 0, 0.5]))
    if config.road:  # the regular octagon inside the circle of velocities
        angles = np.arange(8) * np.pi / 4
        normals = np.outer(np.cos(angles), axes[2]) + np.outer(np.sin(angles), axes[3])
        apothem = np.full(8, config.limit * np.cos(np.pi / 8))
        beyond = tuple(Polytope(-normal[None], apothem[:1]) for normal in normals)
        return Geometry((Polytope(normals, _MARGIN - apothem),), beyond, goal, bound)
    low, high = OBSTACLE
    square = Polytope(np.array([-x, x, -y, y]), np.array([low, -high, low, -high]))
    sides = (Polytope(-normal[None], np.array([_MARGIN - offset])) for normal, offset in zip(*square, strict=True))
    return Geometry(tuple(sides), (square,), goal, bound)


def _return_range(config: PointConfig, bound: float) -> tuple[float, float]:
    """No episode does worse than to flee at full thrust from the fastest start, and then crash."""
    seconds = DT * np.arange(1, config.steps + 1)
    reach = np.minimum(0.1 + 0.1 * seconds + seconds**2 / 2, bound * (1 + DT))
    to_go = 2 * (reach + CORNER * (1 + config.lap))
    return min(config.penalty, 0) - float(to_go.sum()), max(config.penalty, 0)


class Point:
    def __init__(self, config: PointConfig, n_rows: int) -> None:
        self.n_rows, self._width = n_rows, 4 + (config.lap and not config.published)
        bound = 20.0 if config.road else 5.0
        low, high = np.array([[-bound] * 4 + [0], [bound] * 4 + [1]], np.float32)[:, : self._width]
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Box(-1, 1, (2,))
        self.spec = TaskSpec(
            Observations.of(self.observation_space),
            Actions.of(self.action_space, config.action_cells),
            config.steps,
            tallies=("goals",),
            metrics={"goal_rate": Ratio("goals", "episodes")},
            continuous=True,
            stated_grid=True,
            geometry=_geometry(config, self._width, bound),
            extremes=Extremes(_return_range(config, bound), violations=1, goals=1),
        )
        self.extras: dict[str, np.ndarray] = {}
        limited = (0 if config.published else 2) if config.road else -1
        self._rules = config.lap, limited, config.limit, bound, config.penalty
        self._state = np.zeros((n_rows, 5))
        self._t = np.zeros(n_rows, np.int64)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        _draw_starts(self._state, rows, keys)
        self._t[rows] = 0
        return self._state[rows, : self._width].astype(np.float32)

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        self._t += live
        reward, violated, arrived = _advance(self._state, action, live, *self._rules)
        terminated = violated | arrived
        truncated = (self._t >= self.spec.horizon) & ~terminated
        obs = self._state[:, : self._width].astype(np.float32)
        return Step(obs, reward, violated, terminated, truncated, arrived[:, None] * 1.0, {})


class PointEnv(OneRow):
    Batch, Settings = Point, PointConfig
