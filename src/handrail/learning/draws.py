"""Reparameterised draws from the off-policy agents' actors, on the box [-1, 1], with their gradients written out.

A draw's `backward(gradient, temperature)` sets its actor's `grad`s. The loss is one whose gradient with respect to the
drawn points is `gradient`, less `temperature` times their mean entropy.
"""

import math

import numpy as np
from numba import njit
from scipy.special import betaln, digamma

from handrail.learning.backprop import Chain

LOG_SPREADS = -20, 2
_MAX_GRADIENT = 0.01  # of one Beta draw, with respect to its concentrations
_ENTROPY_ROWS = 32  # a Beta's entropy is dear, and only steers a temperature: it is averaged over this many


def _halves(outputs: np.ndarray) -> np.ndarray:
    """[N, 2 * dims] as [2, dims, N], on which NumPy is several times faster."""
    return outputs.T.copy().reshape(2, -1, len(outputs))


def _joined(halves: np.ndarray) -> np.ndarray:
    return halves.reshape(-1, halves.shape[2]).T.copy()


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def concentrations(outputs: np.ndarray) -> np.ndarray:
    """[2, dims, N]."""
    return 1 + _softplus(_halves(outputs))


class SquashedDraw:
    """The tanh of a Gaussian: `point` [N, dims] and its `log_prob` [N]."""

    def __init__(self, actor: Chain, inputs: np.ndarray, rng: np.random.Generator) -> None:
        self._actor, self._trace = actor, actor.trace(inputs)
        mean, output = _halves(self._trace[-1])
        log_spread = np.minimum(np.maximum(output, LOG_SPREADS[0]), LOG_SPREADS[1])
        noise = rng.standard_normal(mean.shape, np.float32)
        self._free, self._offset = log_spread == output, np.exp(log_spread) * noise
        raw = mean + self._offset
        self.point, size = np.tanh(raw).T, abs(raw)
        log_cosh = size + np.log1p(np.exp(-2 * size))  # and log 2
        self.log_prob = (2 * log_cosh - 0.5 * noise * noise - log_spread).sum(0)
        self.log_prob -= len(mean) * math.log(4 * math.sqrt(2 * math.pi))

    def backward(self, gradient: np.ndarray, temperature: float) -> None:
        point, weight = self.point.T, temperature / len(gradient)
        of_mean = gradient.T * (1 - point * point) + 2 * weight * point
        self._actor.backward(self._trace, _joined(np.array([of_mean, (of_mean * self._offset - weight) * self._free])))


@njit(cache=True, error_model="numpy")
def _entropy_slope(x: np.ndarray, less: float) -> np.ndarray:
    """(x - less) times the trigamma of x, for x of at least 1: two steps of its recurrence, then its series."""
    found = np.empty_like(x)
    for i in range(len(x)):
        y = 1 / (x[i] + 2.0)
        series = y + y * y * (0.5 + y * (1 / 6 - y * y * (1 / 30 - y * y / 42)))
        found[i] = (x[i] - less) * (1 / x[i] ** 2 + 1 / (x[i] + 1.0) ** 2 + series)
    return found


class BetaDraw:
    """An independent Beta for each dimension of `point` [N, dims], as one of two Gamma draws over their sum."""

    def __init__(self, actor: Chain, inputs: np.ndarray, rng: np.random.Generator) -> None:
        self._actor, self._trace = actor, actor.trace(inputs)
        self._shapes = concentrations(self._trace[-1])
        self._gammas = first, second = rng.standard_gamma(self._shapes, dtype=np.float32) + 1e-20
        self.point = ((first - second) / (first + second)).T

    @property
    def entropy(self) -> float:
        a, b = self._shapes[..., :_ENTROPY_ROWS].astype(float)
        each = betaln(a, b) - (a - 1) * digamma(a) - (b - 1) * digamma(b) + (a + b - 2) * digamma(a + b)
        return float(each.sum()) / a.shape[1] + len(a) * math.log(2)

    def backward(self, gradient: np.ndarray, temperature: float) -> None:
        of_entropy = _entropy_slope(self._shapes.sum(0).ravel(), 2.0) - _entropy_slope(
            self._shapes.ravel(), 1.0
        ).reshape(2, -1)
        bonus = temperature / len(gradient) * of_entropy.reshape(self._shapes.shape)
        self._actor.backward(self._trace, self._of_outputs(self._of_shapes(gradient) - bonus))

    def through(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the actor's inputs, with its weights left alone."""
        return self._actor.through(self._trace, self._of_outputs(self._of_shapes(gradient)))

    def _of_shapes(self, gradient: np.ndarray) -> np.ndarray:
        """A Gamma draw is d (1 + z / sqrt(9 d))^3, where d = shape - 1/3 and z is all but standard normal.

        Holding z fixed (Naesseth et al. 2017) overstates its mean's slope by 2.4% at a shape of 1, and 0.6% at 2.
        """
        first, second = self._gammas
        cube = self._gammas / (self._shapes - 1 / 3)
        found = (1.5 * np.exp(2 / 3 * np.log(cube)) - 0.5 * cube) * np.array([second, -first])
        found *= 2 * gradient.T / (first + second) ** 2
        return found * (_MAX_GRADIENT / np.maximum(np.sqrt((found * found).sum((0, 1))), _MAX_GRADIENT))

    def _of_outputs(self, of_shapes: np.ndarray) -> np.ndarray:
        return _joined(of_shapes * (1 - np.exp(1 - self._shapes)))
