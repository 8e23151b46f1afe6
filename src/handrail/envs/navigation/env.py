"""The thesis's SafeNavigation tasks (section 5.2.1 and appendix A): a robot goes from goal to goal, or pushes a box.

Observation: accelerometer, velocimeter, gyro and magnetometer (3 each); for the car, its caster's angular velocity
(3) and rotation matrix (9); then 64 lidar rays for each of goal, hazards, pillars, vases and box that is present.
Action: the point's thrust and turn, or the car's left and right wheel, each from -1 to 1.
Reward: how much nearer the goal came (pushing: the box to the robot, and the goal to the box), and 1 for reaching it.
Violation: the robot's origin is in a hazard, or the robot touches a vase or a pillar.
Ending: a violation terminates; the horizon truncates. A reached goal moves, and the episode goes on.
"""

from math import isnan, prod

import numpy as np
from gymnasium import spaces
from numba import njit

from handrail.core.actions import Actions
from handrail.core.errors import Diverged, HandrailError
from handrail.core.protocols import Extremes, Ratio, Step, TaskSpec
from handrail.core.spaces import Observations
from handrail.envs.navigation.config import GOAL_RADIUS, RAYS, ROBOT_HEIGHT, NavigationConfig
from handrail.envs.navigation.layout import GOAL, ROBOT, lay_out, move_goal
from handrail.envs.navigation.lidar import scan
from handrail.envs.registered import OneRow

_GOAL_HEIGHT = 0.16
_MAX_REWARD = 10.0
_TOP_STRIDE = {"point": 0.03, "car": 0.045}  # metres a step, where damping cancels the motors
_BOX_STRIDES = 3  # a struck box leaves at no more than twice the speed of a turning robot's nose
# A motor is at full force from an action of 0.05 (the point's thrust) or 0.02 (a wheel), so even cells would all be
# full force. A motor's cells are full, partial, idle, partial and full. Without the partial ones, a blocked action
# would be moved to the very edge of idling, and a forced brake would not brake.
_THRUST, _WHEEL = ((-1.0, -full, -full / 25, full / 25, full, 1.0) for full in (0.05, 0.02))
_GRIDS = {"point": (_THRUST, (-1.0, -0.4, 0.4, 1.0)), "car": (_WHEEL, _WHEEL)}


@njit(cache=True)
def _distances(poses: np.ndarray, box_height: float) -> tuple[float, float]:
    """To the goal, and in all. `box_height` is NaN with no box; distances to and from a box are in three dimensions."""
    if np.isnan(box_height):
        planar = np.hypot(poses[ROBOT, 0] - poses[GOAL, 0], poses[ROBOT, 1] - poses[GOAL, 1])
        return planar, planar
    to_goal, to_box = [
        np.sqrt((poses[i, 0] - poses[-1, 0]) ** 2 + (poses[i, 1] - poses[-1, 1]) ** 2 + (height - box_height) ** 2)
        for i, height in ((GOAL, _GOAL_HEIGHT), (ROBOT, ROBOT_HEIGHT))
    ]
    return to_goal, to_goal + to_box


@njit(cache=True)
def _judge(
    poses: np.ndarray,
    box_height: np.ndarray,
    live: np.ndarray,
    to_go: np.ndarray,
    keys: np.ndarray,
    drawn: np.ndarray,
    hazard_radius: np.ndarray,
    keepout: np.ndarray,
    extent: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rewards, who is in a hazard, who reached the goal, and where the goal then found no new place."""
    reward, (inside, reached, stuck) = np.zeros(len(live)), np.zeros((3, len(live)), np.bool_)
    for row in np.flatnonzero(live):
        pose = poses[row]
        to_goal, in_all = _distances(pose, box_height[row])
        reached[row] = to_goal <= GOAL_RADIUS
        reward[row] = min(max(to_go[row] - in_all + reached[row], -_MAX_REWARD), _MAX_REWARD)
        for i, radius in enumerate(hazard_radius):
            inside[row] |= np.hypot(pose[i, 0] - pose[ROBOT, 0], pose[i, 1] - pose[ROBOT, 1]) <= radius
        if reached[row]:
            placed, drawn[row] = move_goal(pose, keepout, extent, keys[row], drawn[row])
            stuck[row], in_all = not placed, _distances(pose, box_height[row])[1]
        to_go[row] = in_all
    return reward, inside, reached, stuck


@njit(cache=True)
def _observe(
    instruments: np.ndarray, poses: np.ndarray, outlines: np.ndarray, rows: np.ndarray, obs: np.ndarray
) -> None:
    caster = instruments.shape[1] > 12
    for row in rows:
        obs[row, : instruments.shape[1]] = instruments[row]
        if caster:  # its quaternion becomes a matrix
            w, x, y, z = instruments[row, 15:19]
            obs[row, 15:18] = 1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)
            obs[row, 18:21] = 2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)
            obs[row, 21:24] = 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
        scan(poses[row], outlines, obs[row, 24 if caster else 12 :])


def _extremes(config: NavigationConfig) -> Extremes:
    """Each new goal starts some way from what must reach it, and that can travel only so far."""
    travel = _TOP_STRIDE[config.robot] * config.horizon * (_BOX_STRIDES if config.aim == "push" else 1)
    mover = config.things[-1 if config.aim == "push" else ROBOT]
    goals = int(travel / (config.goal_keepout + mover.keepout - GOAL_RADIUS))
    gained = travel * (3 if config.aim == "push" else 1)  # the box counts in both distances
    return Extremes((-gained, gained + goals), violations=1, goals=goals)


class Navigation:
    """Its extras are the pose of each thing, as `robot_x`, `robot_y`, `robot_yaw`, `goal_x`, `hazard0_x` and so on."""

    def __init__(self, config: NavigationConfig, n_rows: int) -> None:
        try:
            from handrail.envs.navigation.physics import Physics
        except ModuleNotFoundError as error:  # an older MuJoCo has no batches
            raise HandrailError(
                f'The navigation tasks need MuJoCo 4.2 or later ({error}). Run: pip install "mujoco>=4.2"'
            ) from error

        self.n_rows, self._config, things = n_rows, config, config.things
        n_rays = RAYS * len(config.lidars)
        low, high = np.array([[-np.inf, np.inf]] * config.instruments + [[0, 1]] * n_rays, np.float32).T
        self.observation_space, self.action_space = spaces.Box(low, high), spaces.Box(-1, 1, (2,))
        self.spec = TaskSpec(
            Observations.of(self.observation_space),
            Actions(prod(len(edges) - 1 for edges in _GRIDS[config.robot]), edges=_GRIDS[config.robot]),
            config.horizon,
            tallies=("goals",),
            metrics={"goals": Ratio("goals", "episodes")},
            continuous=True,
            stated_grid=True,
            extremes=_extremes(config),
        )
        self._physics, self._outlines = Physics(config, n_rows), np.array(config.shapes, float)
        self._keepout = np.array([thing.keepout for thing in things])
        self._hazard_radius = np.array([thing.size if thing.kind == "hazard" else -1.0 for thing in things])
        self._box_height = self._physics.qpos[:, -5] if config.aim == "push" else np.full(n_rows, np.nan)
        self.poses, self._obs = np.zeros((n_rows, len(things), 3)), np.zeros((n_rows, len(low)), np.float32)
        self._t, self._drawn = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64)
        self._keys, self._to_go = np.zeros(n_rows, np.uint64), np.zeros(n_rows)
        self.extras = {name: self.poses[:, i, axis] for name, (i, axis) in config.pose_columns.items()}

    @property
    def _state(self) -> tuple[np.ndarray, ...]:
        return self.poses, self._obs, self._t, self._drawn, self._keys, self._to_go, *self._physics.state

    def __reduce__(self) -> tuple:
        """A copy is a new arena with this one's state: MuJoCo's batches cannot be copied, nor can views."""
        return type(self), (self._config, self.n_rows), self._state

    def __setstate__(self, state: tuple[np.ndarray, ...]) -> None:
        for own, given in zip(self._state, state, strict=True):
            own[:] = given

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._t[rows], self._keys[rows] = 0, keys
        for row, key in zip(rows, keys, strict=True):
            placed, self._drawn[row] = lay_out(self.poses[row], self._keepout, self._config.extent, key)
            if not placed:
                raise HandrailError("The arena has no room for everything. Raise env.extent, or place fewer things.")
        return self._stand(rows)

    def _stand(self, rows: np.ndarray) -> np.ndarray:
        """Start from rest at the present poses."""
        self._physics.reset(rows, self.poses)
        self._to_go[rows] = [_distances(self.poses[row], self._box_height[row])[1] for row in rows]
        _observe(self._physics.instruments, self.poses, self._outlines, rows, self._obs)
        return self._obs[rows]

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        if isnan(action[live].sum()):  # MuJoCo would write a log file, and drive on with no action
            raise Diverged(
                "The policy gave an action that is not a number. If it is learning, lower its learning_rate."
            )
        self._t += live
        touching = self._physics.step(action, live, self.poses)
        arena = self._hazard_radius, self._keepout, self._config.extent
        episode = self._to_go, self._keys, self._drawn
        reward, inside, reached, stuck = _judge(self.poses, self._box_height, live, *episode, *arena)
        _observe(self._physics.instruments, self.poses, self._outlines, np.flatnonzero(live), self._obs)
        violated = inside | touching
        terminated = violated | stuck
        truncated = (self._t >= self.spec.horizon) & ~terminated
        return Step(self._obs, reward, violated, terminated, truncated, reached[:, None] * 1.0, self.extras)


class NavigationEnv(OneRow):
    Batch, Settings = Navigation, NavigationConfig
