"""Products of one vector with a small matrix, in the processor's vector registers.

At these sizes a call to BLAS costs several times its arithmetic, and the compiler keeps a plain loop's sums in memory.
"""

import numpy as np
from numba import njit

from handrail.core.simd import LANES, fma, full, item, load, store

_SUMS = 4  # under way at once, so that none waits for the last


def packed(weights: np.ndarray) -> np.ndarray:
    """[outputs, inputs] as `multiply` takes them: transposed, and padded with zeros."""
    outputs, inputs = weights.shape
    return np.ascontiguousarray(np.pad(weights.T, ((0, -inputs % _SUMS), (0, -outputs % LANES))), np.float32)


@njit(inline="always")
def multiply(weights: np.ndarray, values: np.ndarray, source: int, target: int) -> None:
    """Read `values` from `source` on, and write the products from `target` on. Nothing checks that there is room."""
    width = weights.shape[1]
    for block in range(0, width, LANES):
        a = b = c = d = full(0)
        for i in range(0, len(weights), _SUMS):
            at, x = i * width + block, source + i
            a = fma(item(values, x), load(weights, at), a)
            b = fma(item(values, x + 1), load(weights, at + width), b)
            c = fma(item(values, x + 2), load(weights, at + 2 * width), c)
            d = fma(item(values, x + 3), load(weights, at + 3 * width), d)
        store(values, target + block, (a + b) + (c + d))
