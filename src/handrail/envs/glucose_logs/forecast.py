"""A filter that stops insulin while it foresees a low.

The look-ahead's model is fitted straight to the lowest glucose 30 to 60 minutes on, lows included. The forecast lies
one error's spread below that, drawn a third of the way to the plain trend: a few weeks of one person's log teach too
little to do without it. The proposed dose is no input. It barely acts so soon, and in a log more insulin goes with
higher glucose, so that a larger dose would pass where a smaller one did not.
"""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from handrail.core.actions import Actions
from handrail.core.errors import TooFewDemonstrations
from handrail.core.protocols import Guard, Moment, Redraw, Verdict
from handrail.core.seeding import derive_seed
from handrail.core.spaces import Observations
from handrail.core.state import State, Stateful
from handrail.envs.glucose.dose_rules import FORESIGHT_MINUTES, LOW_MG_DL
from handrail.envs.glucose_logs.alarms import HORIZON_MINUTES, LEAD_MINUTES
from handrail.envs.glucose_logs.align import TREND_MINUTES
from handrail.evaluation.clinical import DAY_MINUTES
from handrail.filters.base import FilterConfig, FilterSpec, StoredFilter
from handrail.filters.insight import Insight, Reason
from handrail.filters.lookahead.dynamics import Dynamics
from handrail.filters.lookahead.experience import Experience, Taps

COLUMNS = ("glucose_mg_dl", "carbs_g", "minute_of_day", "daily_insulin_u")
_SPEC = FilterSpec(Observations((0,) * 4, (0,) * 4, COLUMNS), Actions(1, edges=((0.0, 100.0),)))
_GLUCOSE, _INSULIN, _CARBS, _SINE, _COSINE, _ONE = range(6)  # a row of the model's
_GLUCOSE_EDGES, _DOSE_EDGES = (0, 5, 10, 20, 35, 60, 120), (0, 30, 60, 120, 240)  # minutes ago; means are between
_SENSOR_RANGE, _FEATURES, _TREND_SHARE = (39, 401), 64, 1 / 3
_ALIKE_STEPS = 30  # in a row, which tell about as much as one
_FOLDS, _LEAST_STEPS, _LEAST_MINUTES = 4, 100, 720


class ForecastConfig(FilterConfig):
    type: str = f"{__name__}:LowForecast"
    false_alarms_a_day: float = Field(3, ge=0, le=48)  # that the threshold may give on the training days


class _Model(Dynamics):
    """With its features as drawn and its memory as given: learning either from so few lows forecast them worse."""

    def _prior(self) -> np.ndarray:
        return super()._prior() / np.sqrt(_ALIKE_STEPS)

    def _trained(self, *_: Any) -> Self:  # type: ignore[override]
        return self

    _with_memory = _trained  # type: ignore[assignment]


class LowForecast(StoredFilter):
    """Passes a dose whole or, if it forecasts low glucose, makes it 0.

    Its observation is `COLUMNS`, and its action a step's insulin in U.
    """

    Settings = ForecastConfig
    insight = f"{__name__}:ForecastInsight"
    step_minutes: float
    threshold_mg_dl: float
    _units: np.ndarray  # [2, width]: the mean and the scale of each column of a row
    _model: Dynamics

    @classmethod
    def of_steps(
        cls, steps: pd.DataFrame, step_minutes: float, mg_dl: float, config: ForecastConfig, seed: int
    ) -> tuple[Self, np.ndarray]:
        """With no threshold yet; and each step's forecast by a model that never saw its day, or NaN near an end."""
        self, obs = cls(config, _SPEC), observed(steps, step_minutes, mg_dl)
        self.step_minutes, self.threshold_mg_dl = step_minutes, LOW_MG_DL
        self._units = np.outer([0.0, 1.0], np.ones(_ONE + 1))
        rows = self.rows(obs, steps.insulin_u.to_numpy())
        glucose, last = pd.Series(rows[:, _GLUCOSE]).groupby(steps.stretch.to_numpy()), self._lag(HORIZON_MINUTES)
        lowest = np.min([glucose.shift(-lag) for lag in range(self._lag(LEAD_MINUTES), last + 1)], 0)
        if (known := np.isfinite(lowest).sum()) < (least := max(_LEAST_STEPS, _LEAST_MINUTES / step_minutes)):
            raise TooFewDemonstrations(
                f"The training days show the hour after {known:,} steps, and a forecast needs {least:,.0f}. "
                "Give longer logs."
            )
        self._units[0, :_SINE], self._units[1, _SINE:_ONE] = rows[:, :_SINE].mean(0), 2
        self._units[1, :_SINE] = np.maximum(rows[:, :_SINE].std(0) / [1, 1.5, 1.5], [5, 0.1, 1])
        lowest = (lowest - self._units[0, _GLUCOSE]) / self._units[1, _GLUCOSE]
        experience, taps = self._experience(steps, obs), self._taps()
        rng = np.random.default_rng(derive_seed(seed, "forecast"))
        hidden = rng.normal(0, 2 / np.sqrt(len(taps.ranges)), (_FEATURES, len(taps.ranges))).astype(np.float32)
        hidden[:, 0] = rng.uniform(-3, 3, _FEATURES)

        def fit(unseen: np.ndarray) -> None:
            experience.after[: len(steps), 0] = np.where(unseen, np.nan, lowest)
            self._model = _Model(taps, hidden, *[np.zeros(0)] * 7).refitted(experience, 0, rng)[0]

        followed, forecast = np.flatnonzero(np.isfinite(lowest)), np.full(len(steps), np.nan)
        block = min(int(DAY_MINUTES / step_minutes), known // _FOLDS)
        for fold in range(_FOLDS):
            at = followed[np.arange(known) // block % _FOLDS == fold]
            fit(np.convolve(np.isin(np.arange(len(steps)), at), np.ones(2 * last + 1), "same") > 0)
            forecast[at] = self._at(experience, at)
        fit(np.zeros(len(steps), bool))
        return self, forecast

    def replay(self, steps: pd.DataFrame, mg_dl: float) -> np.ndarray:
        """[N] each step's forecast in mg/dL, from the history that was logged."""
        return self._at(self._experience(steps, observed(steps, self.step_minutes, mg_dl)), np.arange(len(steps)))

    def start(self, n_rows: int) -> Guard:
        return _Guard(self, n_rows)

    @property
    def depth(self) -> int:
        """Of the windows that it reads, in steps."""
        return self._model.taps.depth

    def rows(self, obs: np.ndarray, insulin_u: np.ndarray) -> np.ndarray:
        """[N, width], in standard units. Insulin is in multiples of the patient's mean."""
        glucose, carbs_g, minute, daily_u = obs.T.astype(float)
        angle, mean_u = 2 * np.pi * minute / DAY_MINUTES, np.maximum(daily_u, 1) * self.step_minutes / DAY_MINUTES
        columns = glucose.clip(*_SENSOR_RANGE), insulin_u / mean_u, carbs_g, np.sin(angle), np.cos(angle), 1 + 0 * angle
        return ((np.column_stack(columns) - self._units[0]) / self._units[1]).astype(np.float32)

    def forecast(self, windows: np.ndarray) -> np.ndarray:
        """[N] in mg/dL, from windows [N, depth, width] with the latest step first."""
        model, (mean, scale), lag = self._model, self._units[:, _GLUCOSE], self._lag(TREND_MINUTES)
        change, size = model.output[:2] @ model.features(windows.reshape(len(windows), -1) @ model.taps.matrix()).T
        now = windows[:, 0, _GLUCOSE]
        trend = (now - windows[:, lag, _GLUCOSE]) * FORESIGHT_MINUTES / (lag * self.step_minutes)
        return mean + scale * (now + (1 - _TREND_SHARE) * (change - size.clip(*model.noise)) + _TREND_SHARE * trend)

    def __repr__(self) -> str:
        return f"LowForecast(steps of {self.step_minutes:g} minutes, stops below {self.threshold_mg_dl:g} mg/dL)"

    def state_dict(self) -> State:
        numbers = [float(self.step_minutes), float(self.threshold_mg_dl)]
        return {"numbers": numbers, "units": self._units, "model": [tuple(self._model.taps), *self._model[1:]]}

    def load_state_dict(self, state: State) -> None:
        (self.step_minutes, self.threshold_mg_dl), self._units = state["numbers"], state["units"]
        self._model = _Model(Taps(*state["model"][0]), *state["model"][1:])

    def _lag(self, minutes: float) -> int:
        return max(round(minutes / self.step_minutes), 1)

    def _taps(self) -> Taps:
        ranges = [(column, 0, 0) for column in (_ONE, _GLUCOSE, _CARBS, _SINE, _COSINE)]
        for column, minutes in ((_GLUCOSE, _GLUCOSE_EDGES), (_INSULIN, _DOSE_EDGES), (_CARBS, _DOSE_EDGES)):
            ranges += [(column, a + 1, b) for a, b in pairwise(sorted({round(m / self.step_minutes) for m in minutes}))]
        return Taps(np.array(ranges), _ONE + 1)

    def _experience(self, steps: pd.DataFrame, obs: np.ndarray) -> Experience:
        """Before a stretch, glucose is as at its start, and all else as on average."""
        rows = self.rows(obs, steps.insulin_u.to_numpy())
        experience = Experience.of(rows, rows[:, :1], steps.stretch.to_numpy(), steps.low.to_numpy())
        return experience._replace(idle=np.zeros_like(experience.idle))

    def _at(self, experience: Experience, at: np.ndarray) -> np.ndarray:
        blocks = np.array_split(at, len(at) // 4096 + 1)
        return np.concatenate([self.forecast(experience.windows(some, self.depth)) for some in blocks])


def observed(steps: pd.DataFrame, step_minutes: float, mg_dl: float) -> np.ndarray:
    """[N, `COLUMNS`] of labelled steps. `mg_dl` is the size of their unit."""
    daily_u = steps.mean_insulin_u * DAY_MINUTES / step_minutes
    return np.column_stack([steps.glucose * mg_dl, steps.carbs_g, steps.clock % DAY_MINUTES, daily_u])


class _Guard(Stateful):
    stateful = ("_windows",)

    def __init__(self, model: LowForecast, n_rows: int) -> None:
        self._model, self._windows = model, np.zeros((n_rows, model.depth, _ONE + 1), np.float32)
        self._verdict, self.forecast = Verdict.plain(np.ones((n_rows, 1), bool)), np.zeros(n_rows)

    def __call__(self, moment: Moment) -> Verdict:
        windows, live, begins = self._windows, moment.live, moment.live & (moment.t == 0)
        rows = self._model.rows(moment.obs, moment.last_point[:, 0])
        windows[live] = np.concatenate([rows[live, None], windows[live, :-1]], 1)
        windows[live, 1, _INSULIN] = rows[live, _INSULIN]  # a step's dose is known only at the next
        windows[begins, 1:] = 0
        windows[begins, 1:, _GLUCOSE] = rows[begins, _GLUCOSE, None]
        self.forecast = self._model.forecast(windows)
        return self._verdict

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        passes = (moment.obs[:, 0] >= LOW_MG_DL) & (self.forecast >= self._model.threshold_mg_dl)
        return proposed * passes[:, None], np.zeros(len(passes), bool)


class ForecastInsight(Insight):
    @property
    def typical(self) -> np.ndarray:
        return np.array([120, 0, 0, 40], np.float32)

    def expected(self, moment: Moment) -> np.ndarray:
        glucose, _, minute, daily_u = moment.obs[0]
        return np.array([glucose, 0, minute + self.model.step_minutes, daily_u])

    def fallback(self, moment: Moment) -> np.ndarray:
        """The last dose may have been a bolus."""
        return np.zeros((1, 1))

    def why(self, moment: Moment, proposed: np.ndarray, *, unfamiliar: bool) -> Reason:
        if moment.obs[0, 0] < LOW_MG_DL:
            return Reason("limit", f"Glucose is below {LOW_MG_DL} mg/dL.", 0, LOW_MG_DL, 0)
        forecast, threshold = self.guard.forecast[0], self.model.threshold_mg_dl
        text = f"Glucose could fall to {forecast:.0f} mg/dL within the hour, and insulin stops below {threshold:g}."
        return Reason("limit", text, 0, threshold)
