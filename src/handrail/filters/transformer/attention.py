"""Attention over whole sequences and its gradient, in numba. A vector holds one quantity at 16 steps in a row.

Arrays are [quantity, step]. A look back or ahead may run off its row, into the next: the weight there is always 0.
"""

from typing import Any

import numpy as np
from numba import njit

from handrail.core.simd import INNER, LANES, exp, fma, full, if_less, load, maximum, store


@njit(forceinline=True, **INNER)
def _dot(a: np.ndarray, i: int, di: int, b: np.ndarray, j: int, dj: int, count: int) -> Any:
    """The sum of `count` products, of the vectors from `i` and from `j` on, with these strides."""
    even, odd = full(0), full(0)
    for _ in range(count):
        even, odd = odd, fma(load(a, i), load(b, j), even)
        i, j = i + di, j + dj
    return even + odd


@njit(cache=True)
def attend(qkv: np.ndarray, position: np.ndarray, slopes: np.ndarray, weights: np.ndarray, mixed: np.ndarray) -> None:
    """Fills `mixed` [width, N] and `weights` [heads, ages + 1, N], whose heads may share one place.

    A step attends to `ages` steps, or to those since `position` was 0.
    """
    (width, n), ages = mixed.shape, weights.shape[1] - 1
    depth = width // len(slopes)
    scale = np.float32(depth**-0.5)
    for head in range(len(slopes)):
        weight, first = weights[head % len(weights)], head * depth * n
        for t in range(0, n, LANES):
            top, sums = full(-1e30), full(0)
            for age in range(ages):
                score = _dot(qkv, first + t, n, qkv, width * n + first + t - age, n, depth)
                score = if_less(load(position, t), age, -1e30, fma(score, scale, -slopes[head] * np.float32(age)))
                store(weight, age * n + t, score)
                top = maximum(top, score)
            for at in range(t, ages * n, n):
                store(weight, at, exp(load(weight, at) - top))
                sums += load(weight, at)
            share = 1 / sums
            for at in range(t, ages * n, n):
                store(weight, at, load(weight, at) * share)
            store(weight, ages * n + t, full(0))
            for at in range(first + t, first + depth * n, n):
                store(mixed, at, _dot(weight, t, n, qkv, 2 * width * n + at, np.intp(-1), ages))


@njit(cache=True)
def attend_backward(
    qkv: np.ndarray, weights: np.ndarray, gradient: np.ndarray, scores: np.ndarray, found: np.ndarray
) -> None:
    """Fills `found`, the gradient of `qkv`. That of `mixed` has a last row of zeros; `scores` is scratch for a head."""
    (heads, rows, n), width = weights.shape, len(gradient) - 1
    ages, depth = rows - 1, width // heads
    scale = np.float32(depth**-0.5)
    for head in range(heads):
        weight, first = weights[head], head * depth * n
        for t in range(0, n, LANES):
            mean = full(0)
            for age in range(ages):
                gain = _dot(gradient, first + t, n, qkv, 2 * width * n + first + t - age, n, depth)
                store(scores, age * n + t, gain)
                mean = fma(load(weight, age * n + t), gain, mean)
            for at in range(t, ages * n, n):
                store(scores, at, load(weight, at) * (load(scores, at) - mean) * scale)
            store(scores, ages * n + t, full(0))
            for at in range(first + t, first + depth * n, n):
                store(found, at, _dot(scores, t, n, qkv, width * n + at, np.intp(-1), ages))
        for t in range(0, n, LANES):  # a step's key and value meet the steps after it
            for at in range(first + t, first + depth * n, n):
                store(found, width * n + at, _dot(scores, t, n + 1, qkv, at, np.intp(1), ages))
                store(found, 2 * width * n + at, _dot(weight, t, n + 1, gradient, at, np.intp(1), ages))
