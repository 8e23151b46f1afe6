"""What an agent sees: the observation and, if its settings say so, the time and averages of the past."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from handrail.core.config import Config
from handrail.core.spaces import Observations
from handrail.core.state import Stateful
from handrail.core.traces import Traces


class FeatureConfig(Config):
    traces: tuple[Annotated[float, Field(ge=1)], ...] = ()  # spans, in steps, of the averages
    clock: bool = False  # the share of the horizon that has passed
    categories: Literal["one_hot", "numbers"] = "one_hot"


class Features(Stateful):
    """Follows `n_rows` episodes. Gives [..., n_numbers + n_flags]: numbers to standardise, then flags."""

    stateful = ("_traces",)

    def __init__(self, config: FeatureConfig, observations: Observations, horizon: int, n_rows: int) -> None:
        self._config, self._observations, self._horizon = config, observations, horizon
        one_hot = config.categories == "one_hot"
        self._columns = observations.numeric if one_hot else np.arange(len(observations))
        self._traces = Traces(config.traces, n_rows, len(self._columns))
        self.n_flags = sum(observations.sizes) * one_hot
        self.n_numbers = len(self._columns) + len(config.traces) * (len(self._columns) + 1) + config.clock

    def advance(self, obs: np.ndarray, t: np.ndarray, last_action: np.ndarray) -> np.ndarray:
        """Features [T, B, F] of the next T steps of each row."""
        numbers = obs.take(self._columns, -1)
        return self._join(obs, t, numbers, self._traces.advance(numbers, last_action))

    def following(self, now: np.ndarray, next_obs: np.ndarray, t: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The features one step after each of `now` [N, F], had its episode gone on."""
        numbers, n = next_obs.take(self._columns, -1), len(self._columns)
        shape = len(now), len(self._config.traces), n + 1
        traces = now[:, n : n + shape[1] * shape[2]].reshape(shape)
        return self._join(next_obs, t + 1, numbers, self._traces.peek(traces, numbers, action))

    def _join(self, obs: np.ndarray, t: np.ndarray, numbers: np.ndarray, traces: np.ndarray) -> np.ndarray:
        parts = [numbers, traces.reshape(*t.shape, -1)]
        if self._config.clock:
            parts.append(t[..., None] / self._horizon)
        if self.n_flags:
            parts.append(np.zeros((*t.shape, self.n_flags), np.float32))
            np.put_along_axis(parts[-1], self._observations.categories(obs), 1, -1)
        return np.concatenate(parts, -1, dtype=np.float32)
