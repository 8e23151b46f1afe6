"""What no filter may override on a glucose task. Doses are indices in rising order, and 0 stops the pump.

Below 70 mg/dL, only stopping is allowed. Below 100, or while the CGM heads below 70 within 30 minutes, every dose
under an allowed one is allowed too: stopping always passes, and nobody gets more than was asked for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from pydantic import NonNegativeInt, PositiveInt

from handrail.core.rules import Dosing, Ruling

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


class DoseRules(Dosing):
    """For a guard or an exported filter. The CGM is the observation's first column, in mg/dL.

    They see one reading a step, so they may heed a fall later than an environment whose steps span several.
    """

    type: str = f"{__name__}:DoseRules"
    step_minutes: PositiveInt
    trend_column: NonNegativeInt | None = None  # the pump's own trend, in mg/dL a minute

    def start(self) -> Callable[[np.ndarray, np.ndarray], Ruling]:
        recent = recent_readings(1, self.step_minutes)

        def ruling(obs: np.ndarray, t: np.ndarray) -> Ruling:
            recent[0, t % recent.shape[1]] = obs[0, 0]
            cgm, trend = steepest_trend(recent, t, self.step_minutes)
            return dose_ruling(
                cgm, trend if self.trend_column is None else np.minimum(trend, obs[:, self.trend_column])
            )

        return ruling

    def graph(self, graph: Any, obs: Any, t: Any) -> Ruling:
        cgm, ago = obs[:, :1], np.arange(1, FORESIGHT_MINUTES // self.step_minutes + 1)
        lowest = graph.Min(0.0 if self.trend_column is None else obs[:, [self.trend_column]], 0.0).to(float)
        if len(ago):
            graph.keep(earlier := graph.recall(1, len(ago)), graph.join([cgm, earlier[:, :-1]]))
            falls = graph.Where(t >= ago, cgm - earlier, 0.0).to(float) / graph.constant(ago * self.step_minutes, float)
            lowest = graph.Min(lowest, falls.min(1))
        heading = cgm.to(float) + lowest * graph.constant(FORESIGHT_MINUTES, float)
        wary = (cgm < WARY_MG_DL) | (heading <= graph.constant(LOW_MG_DL, float))
        return Ruling(None, graph.Where(cgm < LOW_MG_DL, 0.0, np.inf), wary)
