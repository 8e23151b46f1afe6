"""Returns and advantages. All arrays are [T, B]."""

import numpy as np
from numba import njit


@njit(cache=True)
def discounted_sums(values: np.ndarray, ended: np.ndarray, discount: float) -> np.ndarray:
    """From each step to the end of its episode, or of the batch."""
    sums = values.astype(np.float64)
    for t in range(len(values) - 2, -1, -1):
        for row in range(values.shape[1]):
            if not ended[t, row]:
                sums[t, row] += discount * sums[t + 1, row]
    return sums


def gae(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    *,
    gamma: float,
    lam: float,
) -> np.ndarray:
    """Generalised advantages (Schulman et al. 2016). A time limit cuts the trace but still bootstraps."""
    return discounted_sums(reward + gamma * next_value * ~terminated - value, ended, gamma * lam)


def standardised(advantage: np.ndarray) -> np.ndarray:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8)
