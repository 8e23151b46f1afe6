"""A Box with no stated grid: each dimension has narrow bins of its own, and is scored and corrected by itself.

A grid's size is exponential in the dimension, and an agent finds the edge of a wide cell.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

BINS = 32
_UNUSED = 0.25  # of a bin's width: a longer stretch at its end with no logged value is left out


@dataclass(frozen=True)
class Bins:
    """Even bins over the range that was logged. An action may lie from a bin's `low` to its `high`, [dims, bins]."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, logged: np.ndarray) -> Self:
        """From actions [N, dims]. A bin with none of them stands for the next value that was logged."""
        values = np.sort(logged, 0)
        edges = np.linspace(values[0], values[-1], BINS + 1, axis=1)
        even = cls(edges[:, :-1], edges[:, 1:])
        starts = np.array([column.searchsorted(np.arange(BINS + 1)) for column in even.index(values).T])
        least, most = (np.take_along_axis(values.T, at, 1) for at in (starts[:, :-1] % len(values), starts[:, 1:] - 1))
        empty, slack = np.diff(starts) == 0, _UNUSED * np.diff(edges)
        low = np.where(empty | (least > even.low + slack), least, even.low)
        return cls(low, np.where(empty, least, np.where(most < even.high - slack, most, even.high)))

    def index(self, action: np.ndarray) -> np.ndarray:
        """The bin of each value of actions [N, dims]; beyond the logged range, the nearest."""
        lowest, n = self.low[:, 0], self.low.shape[1]
        share = (action - lowest) / (self.high[:, -1] - lowest).clip(1e-30)
        return (n * share).clip(0, n - 1).astype(np.int64)

    def nearest(self, proposed: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Each value of `proposed` [N, dims], clipped into the nearest of its `allowed` bins [N, dims, bins]."""
        values = proposed.reshape(*allowed.shape[:2], 1)
        clipped = np.minimum(np.maximum(values, self.low), self.high)
        return np.take_along_axis(clipped, np.where(allowed, abs(clipped - values), np.inf).argmin(2)[..., None], 2)[
            ..., 0
        ]
