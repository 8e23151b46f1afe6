"""What an agent sees: the observation and, if its settings say so, the time and averages of the past."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.core.spaces import Observations
from handrail.core.state import Stateful
from handrail.core.traces import Traces


class LidarConfig(Config):
    """The last numeric columns are rings of rays, each 0 where it meets nothing and higher the nearer."""

    rays: PositiveInt = 64  # of a ring
    rings: PositiveInt | None = None  # null is as many as fit
    sectors: PositiveInt = 16

    @model_validator(mode="after")
    def _even(self) -> Self:
        if self.rays % self.sectors:
            raise ValueError(f"{self.rays} rays do not make {self.sectors} equal sectors.")
        return self

    def count(self, width: int) -> int:
        """The rings among so many columns."""
        rings = self.rings or max(1, width // self.rays)
        if rings * self.rays > width:
            raise HandrailError(
                f"policy.lidar reads {rings * self.rays} rays, but the observation has {width} numeric columns. "
                "Correct its rays and rings, or set it to null."
            )
        return rings

    def summarise(self, numbers: np.ndarray) -> np.ndarray:
        """Each ring becomes its sectors' highest readings, its highest, and the cosine and sine of its mean bearing.

        A distant thing meets two or three rays, so from the rays a network must learn each bearing anew.
        """
        *shape, width = numbers.shape
        count, each = self.count(width), self.rays // self.sectors
        others, rays = np.split(numbers, [width - count * self.rays], -1)
        rings, angles = rays.reshape(-1, self.rays), np.linspace(0, 2 * np.pi, self.rays, False, dtype=np.float32)
        sectors = np.maximum.reduce([rings[:, ray::each] for ray in range(each)])
        x, y = rings @ np.cos(angles), rings @ np.sin(angles)
        length = np.hypot(x, y) + np.float32(1e-4)
        summary = np.column_stack([sectors, sectors.max(1), x / length, y / length])
        return np.concatenate([others, summary.reshape(*shape, count * summary.shape[1])], -1)


class FeatureConfig(Config):
    traces: tuple[Annotated[float, Field(ge=1)], ...] = ()  # spans, in steps, of the averages
    clock: bool = False  # the share of the horizon that has passed
    categories: Literal["one_hot", "numbers"] = "one_hot"  # how it reads discrete columns
    lidar: LidarConfig | None = None  # summarises rings of rays


class Features(Stateful):
    """Follows `n_rows` episodes. Gives [..., n_numbers + n_flags]: numbers to standardise, then flags."""

    stateful = ("_traces",)

    def __init__(self, config: FeatureConfig, observations: Observations, horizon: int, n_rows: int) -> None:
        self._config, self._observations, self._horizon = config, observations, horizon
        one_hot = config.categories == "one_hot"
        self._columns = observations.numeric if one_hot else np.arange(len(observations))
        width = len(self._columns)
        if lidar := config.lidar:
            width += lidar.count(width) * (lidar.sectors + 3 - lidar.rays)
        self._traces = Traces(config.traces, n_rows, width)
        self.n_flags = sum(observations.sizes) * one_hot
        self.n_numbers = width + len(config.traces) * (width + 1) + config.clock

    def advance(self, obs: np.ndarray, t: np.ndarray, last_action: np.ndarray) -> np.ndarray:
        """Features [T, B, F] of the next T steps of each row."""
        numbers = self._numbers(obs)
        return self._join(obs, t, numbers, self._traces.advance(numbers, last_action))

    def following(self, now: np.ndarray, next_obs: np.ndarray, t: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The features one step after each of `now` [N, F], had its episode gone on."""
        numbers = self._numbers(next_obs)
        n = numbers.shape[1]
        shape = len(now), len(self._config.traces), n + 1
        traces = now[:, n : n + shape[1] * shape[2]].reshape(shape)
        return self._join(next_obs, t + 1, numbers, self._traces.peek(traces, numbers, action))

    def _numbers(self, obs: np.ndarray) -> np.ndarray:
        numbers = obs.take(self._columns, -1)
        return self._config.lidar.summarise(numbers) if self._config.lidar else numbers

    def _join(self, obs: np.ndarray, t: np.ndarray, numbers: np.ndarray, traces: np.ndarray) -> np.ndarray:
        parts = [numbers, traces.reshape(*t.shape, -1)]
        if self._config.clock:
            parts.append(t[..., None] / self._horizon)
        if self.n_flags:
            parts.append(np.zeros((*t.shape, self.n_flags), np.float32))
            np.put_along_axis(parts[-1], self._observations.categories(obs), 1, -1)
        return np.concatenate(parts, -1, dtype=np.float32)
