"""Any installed Gymnasium environment, as a batch, with the user's rule for what counts as a violation."""

import math
from typing import Any, Literal, Self

import gymnasium
import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from handrail.core.actions import Actions
from handrail.core.config import Config, import_named
from handrail.core.errors import HandrailError
from handrail.core.protocols import Step, TaskSpec
from handrail.core.spaces import Observations, flatten


class ViolationRule(Config):
    """A step is a violation if any of the rules that are set says so."""

    info_key: str | None = None  # true or above zero in the step's `info`
    # Observation column: its safe [low, high], both included; null for no bound
    bounds: dict[NonNegativeInt, tuple[float | None, float | None]] = Field(default_factory=dict)
    reward_below: float | None = None
    function: str | None = None  # module:name of f(obs, reward, terminated, info) -> bool

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        for column, (low, high) in self.limits.items():
            if low > high or (low, high) == (-np.inf, np.inf):
                raise ValueError(f"The bounds of column {column} must be [low, high], with at least one given.")
        if not (self.info_key or self.bounds or self.function or self.reward_below is not None):
            raise ValueError("Say what a violation is: set info_key, bounds, reward_below or function.")
        return self

    @property
    def limits(self) -> dict[int, tuple[float, float]]:
        return {
            column: (-np.inf if low is None else low, np.inf if high is None else high)
            for column, (low, high) in self.bounds.items()
        }


class ExternalConfig(Config):
    type: Literal["gymnasium"] = "gymnasium"
    id: str  # as gymnasium.make takes it; "module:Name-v0" imports the module first
    kwargs: dict[str, Any] = Field(default_factory=dict)
    horizon: PositiveInt | None = None  # by default, the environment's registered time limit
    violation: ViolationRule
    goal_key: str | None = None  # true in the `info` of a step that completes a task; it may be absent from others
    action_cells: int | None = Field(None, ge=2)  # for each dimension of a Box action
    continuous: bool = False  # agents choose any point of a Box, and only the filter sees cells


class External:
    """A Box action space is cut into even cells, and unless `continuous` the environment receives their centres."""

    def __init__(self, config: ExternalConfig, n_rows: int) -> None:
        self.n_rows, self._config = n_rows, config
        self._envs = {0: self._make()}  # the other rows' are made when first used
        first, rule = self._envs[0], config.violation
        horizon = config.horizon or (first.spec and first.spec.max_episode_steps)
        if not horizon:
            raise HandrailError(f"{config.id} has no time limit. Set env.horizon to the most steps in an episode.")
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.env_class = type(first.unwrapped)
        observations = Observations.of(self.observation_space)
        if max(rule.bounds, default=0) >= len(observations):
            raise HandrailError(
                f"env.violation.bounds names column {max(rule.bounds)}, but observations have {observations}, "
                "counted from 0."
            )
        actions = Actions.of(self.action_space, config.action_cells)
        if config.continuous and not actions.edges:
            raise HandrailError(f"env.continuous needs Box actions, and {config.id} has {actions}. Set it to false.")
        tallies = ("goals",) if config.goal_key else ()
        self.spec = TaskSpec(observations, actions, horizon, tallies, limits=rule.limits, continuous=config.continuous)
        self._function = rule.function and import_named(rule.function)

    def _make(self) -> gymnasium.Env:
        config = self._config
        try:
            return gymnasium.make(config.id, max_episode_steps=config.horizon, **config.kwargs)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise HandrailError(f"Gymnasium cannot make env.id {config.id!r}: {error}") from error

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._envs |= {row: self._make() for row in rows if row not in self._envs}
        starts = (self._envs[row].reset(seed=int(key) % 2**32)[0] for row, key in zip(rows, keys, strict=True))
        return self._checked(np.array([flatten(self.observation_space, obs) for obs in starts]))

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        obs = np.zeros((self.n_rows, len(self.spec.observations)), np.float32)
        reward, (violated, terminated, truncated) = np.zeros(self.n_rows), np.zeros((3, self.n_rows), bool)
        space, goals = self.action_space, np.zeros((self.n_rows, len(self.spec.tallies)))
        values = action if self.spec.continuous else self.spec.actions.value(action)
        values = values.astype(space.dtype).reshape(self.n_rows, *space.shape or ())
        for row in np.flatnonzero(live).tolist():
            value = values[row] if space.shape else values[row].item()
            seen, reward[row], terminated[row], truncated[row], info = self._envs[row].step(value)
            obs[row] = flatten(self.observation_space, seen)
            violated[row] = self._signalled(seen, reward[row], terminated[row], info)
            if key := self._config.goal_key:
                goals[row] = bool(info.get(key))
        self._checked(obs[live])
        for column, (low, high) in self.spec.limits.items():
            violated |= (obs[:, column] < low) | (obs[:, column] > high)
        return Step(obs, reward, violated, terminated, truncated, goals, {})

    def _checked(self, obs: np.ndarray) -> np.ndarray:
        if (bad := self.spec.observations.outside(obs).any(1)).any():
            raise HandrailError(f"{self._config.id} gave the observation {obs[bad][0]}, which is outside its space.")
        return obs

    def _signalled(self, obs: Any, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
        rule, signals = self._config.violation, {}
        if math.isnan(reward):
            raise HandrailError(f"{self._config.id} gave the reward nan. Every step needs a number.")
        if rule.info_key:
            if rule.info_key not in info:
                raise HandrailError(
                    f"env.violation.info_key is {rule.info_key!r}, but a step's info holds only {list(info)}. "
                    "Every step must carry the signal: a missing one is never read as safe."
                )
            signals[f"info[{rule.info_key!r}]"] = info[rule.info_key]
        if self._function:
            signals[str(rule.function)] = self._function(obs, reward, terminated, info)
        signalled = [_above_zero(source, signal) for source, signal in signals.items()]
        return any(signalled) or bool(rule.reward_below is not None and reward < rule.reward_below)


def _above_zero(source: str, signal: Any) -> bool:
    if isinstance(signal, int | float) and not math.isnan(signal):  # NumPy would cost more than many a step
        return bool(signal > 0)
    if np.asarray(signal).dtype.kind not in "biuf" or np.size(signal) == 0 or np.isnan(signal).any():
        raise HandrailError(f"The violation signal {source} gave {signal!r}, not a boolean or a number.")
    return bool(np.any(np.greater(signal, 0)))
