"""Where things start, and where a reached goal goes next. Poses are (x, y, yaw); draws come from the episode's key."""

import numpy as np
from numba import njit

from handrail.core.seeding import uniform

_TRIES = 100  # for one thing, before the layout starts again
_RESTARTS = 10_000
ROBOT, GOAL = 0, 1


@njit(cache=True)
def _place(
    poses: np.ndarray, i: int, among: int, keepout: np.ndarray, extent: float, key: np.uint64, drawn: int, tries: int
) -> tuple[bool, int]:
    """Move thing `i` clear of the first `among` things. Returns whether it could, and the draws used so far."""
    for _ in range(tries):
        x, y = [(extent - keepout[i]) * (2 * uniform(key, drawn + axis) - 1) for axis in range(2)]
        drawn += 3
        for j in range(among):
            if j != i and np.hypot(x - poses[j, 0], y - poses[j, 1]) < keepout[i] + keepout[j]:
                break
        else:
            poses[i, 0], poses[i, 1], poses[i, 2] = x, y, 2 * np.pi * uniform(key, drawn - 1)
            return True, drawn
    return False, drawn


@njit(cache=True)
def move_goal(poses: np.ndarray, keepout: np.ndarray, extent: float, key: np.uint64, drawn: int) -> tuple[bool, int]:
    return _place(poses, GOAL, len(poses), keepout, extent, key, drawn, _RESTARTS)


@njit(cache=True)
def lay_out(poses: np.ndarray, keepout: np.ndarray, extent: float, key: np.uint64) -> tuple[bool, int]:
    """Fill `poses` [things, 3] in order. The goal is then drawn again, among all the others."""
    drawn = 0
    for _ in range(_RESTARTS):
        for i in range(len(poses)):
            placed, drawn = _place(poses, i, i, keepout, extent, key, drawn, _TRIES)
            if not placed:
                break
        else:
            return True, move_goal(poses, keepout, extent, key, drawn)[1]
    return False, drawn
