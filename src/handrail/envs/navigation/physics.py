"""A batch of MuJoCo simulations, seen from above as poses (x, y, yaw).

Most of a step's cost is the contacts of things that stand still on the floor. So a row whose robot is out of reach
of every solid, and whose solids are at rest, steps a model of the robot alone.
"""

import numpy as np
from mujoco import mjtStage
from mujoco.batch import Batch
from numba import njit

from handrail.core import threads
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.scene import compile_scene

_SUBSTEPS = 10
_AT_REST = 1e-3  # m/s and rad/s
_ROBOT_REACH = {"point": 0.2, "car": 0.28}  # from its origin, one step's travel included
_REACH = {"pillar": 1.0, "vase": 1.75, "box": 2.35}  # to the furthest corner, in sizes
_ROWS_A_THREAD = 4  # with fewer, waking a thread costs more than it saves


@njit(cache=True)
def _from_above(qpos: np.ndarray, free: np.ndarray, poses: np.ndarray) -> None:
    """Poses from `qpos`. `free` pairs each free joint's thing with its address; a robot without one is planar."""
    for row in range(len(qpos)):
        poses[row, 0] = qpos[row, :3]
        for thing, at in free:
            x, y, _, w, i, j, k = qpos[row, at : at + 7]
            poses[row, thing, 0], poses[row, thing, 1] = x, y
            poses[row, thing, 2] = np.arctan2(2 * (w * k + i * j), 1 - 2 * (j * j + k * k))


@njit(cache=True)
def _crowded(poses: np.ndarray, reach: np.ndarray, solid_speeds: np.ndarray) -> np.ndarray:
    crowded = np.zeros(len(poses), np.bool_)
    for row, pose in enumerate(poses):
        for i in range(1, len(pose)):
            crowded[row] |= np.hypot(pose[i, 0] - pose[0, 0], pose[i, 1] - pose[0, 1]) < reach[i]
        for speed in solid_speeds[row]:
            crowded[row] |= abs(speed) > _AT_REST
    return crowded


class Physics:
    def __init__(self, config: NavigationConfig, n_rows: int) -> None:
        things, n_threads = config.things, max(1, min(threads.available(), n_rows // _ROWS_A_THREAD))
        solids = [i for i, thing in enumerate(things) if thing.kind in _REACH]
        self._alone = Batch(compile_scene(config.robot, []), n_rows, n_threads)
        self._scene = Batch(compile_scene(config.robot, [things[i] for i in solids]), n_rows, n_threads)
        robot, movable = self._alone.model, solids[config.pillars :]
        free = [(0, 0)] * (config.robot == "car") + [(i, robot.nq + 7 * n) for n, i in enumerate(movable)]
        self._free, self._pillars = np.array(free, np.int64).reshape(-1, 2), solids[: config.pillars]
        self._reach = np.array([_ROBOT_REACH[config.robot] + _REACH.get(t.kind, -np.inf) * t.size for t in things])
        self.qpos, self._qvel, self._controls = self._scene.qpos, self._scene.qvel, self._scene.ctrl
        self._readings = self._alone.sensordata, self._scene.sensordata
        # The robot's part of the scene's state, beside the same in the model of the robot alone
        self._shared = [
            (self._scene.bind(name)[:, :size], self._alone.bind(name))
            for name, size in {"qpos": robot.nq, "qvel": robot.nv, "qacc_warmstart": robot.nv, "ctrl": robot.nu}.items()
        ]
        self._robot_speeds = robot.nv
        self.instruments = np.zeros((n_rows, robot.nsensordata))
        self.state = self._scene.state, self.instruments  # all that the next steps depend on

    def reset(self, rows: np.ndarray, poses: np.ndarray) -> None:
        """Stand the things of `rows` still at their `poses` [B, things, 3]."""
        self._scene.reset(rows, stage=mjtStage.mjSTAGE_NONE.value)
        self.qpos[rows, :3] = poses[rows, 0]
        for thing, at in self._free:
            x, y, yaw = poses[rows, thing].T
            height, zero = np.full_like(x, self._scene.model.qpos0[at + 2]), np.zeros_like(x)
            self.qpos[rows, at : at + 7] = np.column_stack([x, y, height, np.cos(yaw / 2), zero, zero, np.sin(yaw / 2)])
        self._scene.mocap_pos[rows, :, :2] = poses[rows][:, self._pillars, :2]
        self._scene.forward(rows)
        self.instruments[rows] = self._readings[1][rows, : self.instruments.shape[1]]

    def step(self, action: np.ndarray, live: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """Hold each live row's action for ten substeps, and update `poses`. Returns who touches a vase or a pillar."""
        np.copyto(self._controls, action, where=live[:, None])
        crowded = _crowded(poses, self._reach, self._qvel[:, self._robot_speeds :]) & live
        alone, touching = (live & ~crowded)[:, None], np.zeros(len(live), bool)
        if alone.any():
            for whole, part in self._shared:
                part[:] = whole
            self._alone.step(np.flatnonzero(alone), _SUBSTEPS, mjtStage.mjSTAGE_ACC.value)
            for whole, part in (*self._shared[:-1], (self.instruments, self._readings[0])):
                np.copyto(whole, part, where=alone)
        if len(rows := np.flatnonzero(crowded)):
            self._scene.step(rows, _SUBSTEPS, mjtStage.mjSTAGE_ACC.value)
            readings, n = self._readings[1][rows], self.instruments.shape[1]
            self.instruments[rows], touching[rows] = readings[:, :n], readings[:, n:].any(1)
        _from_above(self.qpos, self._free, poses)
        return touching
