"""Any installed Gymnasium environment, as a batch, with the user's rule for what counts as a violation."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from handrail.core.actions import Actions
from handrail.core.config import Config, EnvConfig, import_named
from handrail.core.errors import HandrailError
from handrail.core.gym_steps import OwnRules, final_observation, five_values, joined
from handrail.core.logs import Log
from handrail.core.protocols import Step, TaskSpec
from handrail.core.rules import SILENT, Ends, Rule, Rules, Ruling, closed
from handrail.core.sizes import Count
from handrail.core.spaces import Observations, flatten, unflatten
from handrail.experiment.task import Task
from handrail.logs import failures


class ViolationRule(Config):
    """A step is a violation if any of the rules that are set says so."""

    info_key: str | None = None  # true or above zero in the step's `info`
    # Observation column: its safe [low, high], both included; null for no bound
    bounds: dict[NonNegativeInt, Ends] = Field(default_factory=dict)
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
        return {column: closed(ends) for column, ends in self.bounds.items()}


class ExternalConfig(EnvConfig):
    type: str = "gymnasium"
    id: str  # as gymnasium.make takes it; "module:Name-v0" imports the module first
    kwargs: dict[str, Any] = Field(default_factory=dict)  # of the environment
    horizon: Count | None = None  # by default, the environment's registered time limit
    violation: ViolationRule
    goal_key: str | None = None  # true in the `info` of a step that completes a task; it may be absent from others
    rules: tuple[Rule, ...] = ()  # no filter overrides them
    # For each dimension of a Box action. If it is set, the Safety Transformer masks a grid too.
    action_cells: int | None = Field(None, ge=2)
    # Whether agents choose any point of a Box, as by default, or only cells' centres.
    # By default they choose among up to 100 MultiDiscrete actions, and with more propose points that are rounded.
    continuous: bool | None = None


class External:
    """Each row's environment is made when first used, and lasts until `close`."""

    def __init__(self, config: ExternalConfig, n_rows: int) -> None:
        self.n_rows, self._config = n_rows, config
        self._rows: dict[int, tuple[gymnasium.Env, OwnRules]] = {}
        self._infos: dict[int, dict[str, Any]] = {}  # the latest, of the rows that have an episode under way
        self._t, rule = np.zeros(n_rows, np.int64), config.violation
        with self._make() as first:
            self.observation_space, self.action_space = first.observation_space, first.action_space
            self.env_class, made_as = type(first.unwrapped), first.unwrapped.spec
        registered = made_as and gymnasium.registry.get(made_as.id)
        if not (horizon := config.horizon or (registered and registered.max_episode_steps)):
            raise HandrailError(f"{config.id} has no time limit. Set env.horizon to the most steps in an episode.")
        observations = Observations.of(self.observation_space)
        if max(rule.bounds, default=0) >= len(observations):
            raise HandrailError(
                f"env.violation.bounds names column {max(rule.bounds)}, but observations have {observations}, "
                "counted from 0."
            )
        actions = Actions.of(self.action_space, config.action_cells)
        actions = actions.gridded() if config.continuous is False else actions
        if config.continuous and not actions.edges:
            raise HandrailError(f"env.continuous needs Box actions, and {config.id} has {actions}. Set it to false.")
        if config.continuous is False and actions.is_whole_box:
            raise HandrailError(f"{config.id} has too many action dimensions for a grid. Set env.continuous to true.")
        by_cell = bool(actions.lattice) and not actions.is_whole_box  # there are few enough actions to choose among
        self.spec = TaskSpec(
            observations,
            actions,
            horizon,
            tallies=("goals",) if config.goal_key else (),
            limits=rule.limits,
            rules=Rules(config.rules, self.observation_space, actions) if config.rules else None,
            continuous=bool(actions.edges) and (not by_cell if config.continuous is None else config.continuous),
            own_mask=actions.mask_size > 0,
        )
        self._longest = horizon
        self._function = rule.function and import_named(rule.function)

    def _make(self) -> gymnasium.Env:
        """Without Gymnasium's time limit and checker, which take no step of six values."""
        config = self._config
        try:
            return gymnasium.make(config.id, max_episode_steps=-1, **{"disable_env_checker": True} | config.kwargs)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise HandrailError(f"Gymnasium cannot make env.id {config.id!r}: {error}") from error

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        starts = []
        for row, key in zip(rows.tolist(), keys, strict=True):
            if row not in self._rows:
                self._rows[row] = (env := self._make()), OwnRules(env, self.spec.actions)
            obs, self._infos[row] = self._rows[row][0].reset(seed=int(key) % 2**32)
            starts.append(flatten(self.observation_space, obs))
        self._t[rows] = 0
        return self._checked(np.array(starts))

    def ruling(self) -> Ruling:
        said = {row: ruling for row, info in self._infos.items() if (ruling := self._rows[row][1](info)) is not SILENT}
        return joined(said, self.n_rows, self.spec.actions) if said else SILENT

    def close(self) -> None:
        while self._rows:
            self._rows.popitem()[1][0].close()

    def step(self, action: np.ndarray, live: np.ndarray) -> Step:
        obs = np.zeros((self.n_rows, len(self.spec.observations)), np.float32)
        reward, (violated, terminated, truncated) = np.zeros(self.n_rows), np.zeros((3, self.n_rows), bool)
        space, goals = self.action_space, np.zeros((self.n_rows, len(self.spec.tallies)))
        values = action if self.spec.actions.edges else self.spec.actions.value(action)
        values = values.astype(space.dtype).reshape(self.n_rows, *space.shape or ())
        self._t += live
        late = (self._t >= self._longest).tolist()
        for row in np.flatnonzero(live).tolist():
            value = values[row] if space.shape else values[row].item()
            seen, reward[row], terminated[row], truncated[row], info = five_values(self._rows[row][0].step(value))
            self._infos[row] = info
            if terminated[row] or truncated[row] or late[row]:
                truncated[row] |= late[row]
                seen = seen if (final := final_observation(info)) is None else final
                info = info | self._infos.pop(row).get("final_info", {})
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
        signalled = [above_zero(source, signal) for source, signal in signals.items()]
        return any(signalled) or bool(rule.reward_below is not None and reward < rule.reward_below)


class GymnasiumTask(Task):
    Env, Settings = External, ExternalConfig
    play_rows, shard_steps = 64, 100_000
    default_methods = ("ppo_warm_filtered", "ppo_filtered", "ppo_warm", "ppo")
    # Steps are dear here. 300 episodes with no violation still bound their share at 1%.
    default_stress: ClassVar = {
        "episodes": {"uniform": 300, "adversary": 300},
        "adversary": {"steps": 30_000, "search_episodes": 16},
    }

    def code(self) -> list[Any]:
        functions = [self.env.violation.function, *(rule.when for rule in self.env.rules if isinstance(rule.when, str))]
        return [External(self.env, 1).env_class, *self.env.id.split(":")[:-1], *functions]

    def failure_rule(self, spec: TaskSpec) -> failures.FailureRule:
        stated = self.env.violation
        return replace(
            super().failure_rule(spec),
            reward_below=stated.reward_below,
            needs_marks=bool(stated.info_key or stated.function),
            function=self._judge_log if stated.function else None,
            info_key=stated.info_key,
            goal_key=self.env.goal_key,
        )

    def _judge_log(self, log: Log) -> np.ndarray:
        """The user's function of each logged step. A log has no `info`, so one that reads it cannot tell."""
        name, space = self.env.violation.function, External(self.env, 1).observation_space
        function, after, found = import_named(name), log.next_obs, np.full(len(log), np.nan)
        for row in np.flatnonzero(~np.isnan(after).any(1)):
            with suppress(Exception):
                seen, reward = unflatten(space, after[row]), None if log.reward is None else log.reward[row]
                found[row] = above_zero(name, function(seen, reward, log.terminated[row], None))
        return found


def above_zero(source: str, signal: Any) -> bool:
    if isinstance(signal, int | float) and not math.isnan(signal):  # NumPy would cost more than many a step
        return bool(signal > 0)
    if np.asarray(signal).dtype.kind not in "biuf" or np.size(signal) == 0 or np.isnan(signal).any():
        raise HandrailError(f"The violation signal {source} gave {signal!r}, not a boolean or a number.")
    return bool(np.any(np.greater(signal, 0)))
