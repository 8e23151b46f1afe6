"""CGM noise as simglucose models it (Breton and Kovatchev 2008).

An autoregressive series every 15 minutes passes through a Johnson SU transform. A cubic spline through
each run of eleven such knots gives the noise at the sensor's sampling times.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

_KNOT_MINUTES = 15
_INTERVALS = 10  # a spline spans this many, and shares its last knot with the next


@cache
def _spline_weights(sample_minutes: int) -> np.ndarray:
    """[knot, sample]. A spline is linear in its knots, so one matrix serves every run."""
    knots = np.arange(_INTERVALS + 1) * _KNOT_MINUTES
    samples = np.arange(sample_minutes, knots[-1] + 1, sample_minutes)
    return CubicSpline(knots, np.eye(len(knots)))(samples).T


def knots_needed(sensor: dict[str, Any], n_samples: int) -> int:
    per_spline = _spline_weights(int(sensor["sample_time"])).shape[1]
    return -(-n_samples // per_spline) * _INTERVALS + 1


def sensor_noise(sensor: dict[str, Any], draws: np.ndarray) -> np.ndarray:
    """Noise in mg/dL, [B, samples], from standard normal `draws` [B, knots_needed]."""
    series = draws.T.copy()
    for k in range(1, len(series)):
        series[k] = sensor["PACF"] * (series[k - 1] + series[k])
    knots = sensor["xi"] + sensor["lambda"] * np.sinh((series.T - sensor["gamma"]) / sensor["delta"])
    runs = np.lib.stride_tricks.sliding_window_view(knots, _INTERVALS + 1, axis=1)[:, ::_INTERVALS]
    noise = runs.reshape(-1, _INTERVALS + 1) @ _spline_weights(int(sensor["sample_time"]))
    return noise.reshape(len(draws), -1)
