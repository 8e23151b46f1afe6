"""Moving continuous actions into the nearest allowed cell of a grid."""

import numpy as np
from numba import njit


@njit(cache=True)
def project(
    actions: np.ndarray, allowed: np.ndarray, low: np.ndarray, high: np.ndarray, centre: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    points, cells = actions.copy(), np.zeros(len(actions), np.int64)
    for row in range(len(points)):
        point, best = points[row], np.inf
        for d in range(len(point)):
            point[d] = min(max(point[d], centre[d] - half[d]), centre[d] + half[d])
        for cell in range(len(low)):
            if allowed[row, cell]:
                squares = 0.0
                for d in range(len(point)):
                    squares += (max(low[cell, d] - point[d], point[d] - high[cell, d], 0.0) / half[d]) ** 2
                if squares < best:
                    best, cells[row] = squares, cell
                if best == 0:
                    break
        for d in range(len(point)):
            point[d] = min(max(point[d], low[cells[row], d]), high[cells[row], d])
    return points, cells


@njit(cache=True)
def differ(points: np.ndarray, others: np.ndarray, box: np.ndarray) -> np.ndarray:
    """[B]: whether they do once `others` are clipped to `box`. In float32, as a Box's bounds and a grid's edges are."""
    found = np.zeros(len(points), np.bool_)
    for row in range(len(points)):
        for d in range(points.shape[1]):
            found[row] |= np.float32(points[row, d]) != np.float32(min(max(others[row, d], box[0, d]), box[1, d]))
    return found
