"""An exponential that the compiler can vectorise. A call to libm's would keep a whole loop scalar."""

import numpy as np
from numba import njit

f32 = np.float32


@njit(inline="always")
def exp32(x: np.float32) -> np.float32:
    """exp(x) to a relative 3e-7, with x clamped to [-60, 60] so that products stay normal numbers."""
    x = min(max(x, f32(-60.0)), f32(60.0))
    twos = np.floor(x * f32(1.44269504) + f32(0.5))
    r = x - twos * f32(0.693359375) + twos * f32(2.12194440e-4)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1.0) + r * (f32(1.0) + r * (f32(0.5) + r * (f32(1 / 6) + r * tail)))
    return series * np.int32((np.int32(twos) + np.int32(127)) << np.int32(23)).view(np.float32)
