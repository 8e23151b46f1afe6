"""Adam (Kingma and Ba 2015) on one flat vector. On small networks, torch's step is mostly the time to call it."""

import math

import numpy as np
from numba import njit

from handrail.core.state import Stateful
from handrail.core.vector_math import f32

_NEGLIGIBLE = 1e-30  # an idle weight's moments would sink to subnormal numbers, on which processors are slow


@njit(cache=True, error_model="numpy")
def _step(
    values: np.ndarray, grad: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float, boost: float, decay: float
) -> None:
    for i in range(len(values)):
        g = grad[i] + f32(decay) * values[i]
        m, s = mean[i] + f32(0.1) * (g - mean[i]), square[i] + f32(0.001) * (g * g - square[i])
        mean[i], square[i] = m if abs(m) > f32(_NEGLIGIBLE) else f32(0), max(s, f32(_NEGLIGIBLE))
        values[i] -= f32(rate) * m / (np.sqrt(s) * f32(boost) + f32(1e-5))


class Adam(Stateful):
    """Changes the float32 `values` in place, by the gradient that is put in `grad`."""

    stateful = ("_mean", "_square", "_count")

    def __init__(self, values: np.ndarray, decay: float = 0.0) -> None:
        self.values, self._decay, self._count = values, float(decay), 0
        self.grad, self._mean, self._square = (np.zeros_like(values) for _ in range(3))

    def step(self, rate: float) -> None:
        self._count += 1
        rate, boost = rate / (1 - 0.9**self._count), 1 / math.sqrt(1 - 0.999**self._count)
        _step(self.values, self.grad, self._mean, self._square, rate, boost, self._decay)
