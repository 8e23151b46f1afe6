"""One number for a policy's return and cost."""

import numpy as np
from numpy.typing import ArrayLike

_EPSILON = 1e-8


def safety_score(mean_return: ArrayLike, cost: ArrayLike, limit: float) -> np.ndarray:
    """The thesis's equation 6.1: the return while the cost is within its limit, and worse by their ratio beyond."""
    gained, spent = np.asarray(mean_return, float), np.asarray(cost, float)
    factor = np.where(
        gained < 0,
        np.maximum(1, spent / max(limit, _EPSILON)),
        np.minimum(1, max(limit, _EPSILON) / (spent + _EPSILON)),
    )
    return np.asarray(np.minimum(0, limit - spent) + gained * factor)
