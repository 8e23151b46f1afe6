"""What no filter may override on a glucose task. Doses are indices in rising order, and 0 stops the pump.

Below 70 mg/dL, only stopping is allowed. Below 100, or while the CGM heads below 70 within 30 minutes, every dose
under an allowed one is allowed too: stopping always passes, and nobody gets more than was asked for.
"""

import numpy as np
from numba import njit

from handrail.core.rules import Ruling

LOW_MG_DL, WARY_MG_DL, FORESIGHT_MINUTES = 70, 100, 30
_ANY_DOSE = np.iinfo(np.int64).max


def dose_ruling(cgm_mg_dl: np.ndarray, trend_mg_dl_per_min: np.ndarray) -> Ruling:
    return Ruling(None, *_limits(cgm_mg_dl, trend_mg_dl_per_min))


@njit(cache=True)  # for one row, NumPy costs more than the simulator's step
def _limits(cgm_mg_dl: np.ndarray, trend_mg_dl_per_min: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    highest, wary = np.empty(len(cgm_mg_dl), np.int64), np.empty(len(cgm_mg_dl), np.bool_)
    for row, cgm in enumerate(cgm_mg_dl):
        highest[row] = 0 if cgm < LOW_MG_DL else _ANY_DOSE
        wary[row] = cgm < WARY_MG_DL or cgm + FORESIGHT_MINUTES * trend_mg_dl_per_min[row] <= LOW_MG_DL
    return highest, wary


def recent_readings(n_rows: int, step_minutes: int) -> np.ndarray:
    """A ring for half an hour of each row's CGM. The reading after t steps goes at t modulo its width."""
    return np.zeros((n_rows, FORESIGHT_MINUTES // step_minutes + 1))


@njit(cache=True)
def steepest_trend(recent: np.ndarray, t: np.ndarray, step_minutes: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest reading, and the lowest slope to it from any earlier one, or 0: a fall counts however it is read."""
    n_rows, width = recent.shape
    latest, trend = np.empty(n_rows), np.zeros(n_rows)
    for row in range(n_rows):
        at = t[row] % width
        latest[row] = recent[row, at]
        for ago in range(1, min(t[row], width - 1) + 1):
            trend[row] = min(trend[row], (latest[row] - recent[row, at - ago]) / (ago * step_minutes))
    return latest, trend
