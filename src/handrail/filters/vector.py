"""A filter around a Gymnasium vector environment."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation

from handrail.core.errors import HandrailError
from handrail.core.gym_steps import OWN_RULES, five_values, violated
from handrail.core.protocols import Filter
from handrail.filters.batch import BatchShield
from handrail.filters.shield import Notes, Penalty, StatedRules


class ShieldedVectorEnv(VectorWrapper):
    """`ShieldedEnv` for a whole vector environment, which it judges in one batch. Any autoreset mode will do.

    It stays in this process, so a filter learns from all the environments, wherever they run. Given Stable-Baselines3's
    `VecEnv`, it returns a `VecEnv`.

    The arguments and `info`'s keys are `ShieldedEnv`'s. "auto" takes its mean reward over all the environments.
    Under next-step autoreset, an ended environment's action is dropped. With autoreset disabled, call
    `reset(options={"reset_mask": ended})` before the next step.

    Stable-Baselines3 rescales no `VecEnv`'s actions. For its PPO on a Box far from -1 to 1, use `warm_start`, or put
    `RescaleAction` around a `ShieldedEnv` in each environment of a `DummyVecEnv`.
    """

    def __new__(cls, envs: Any = None, *arguments: Any, **options: Any) -> Any:
        if hasattr(envs, "env_method") and not isinstance(envs, VectorEnv):
            return import_module("handrail.filters.sb3_vector").ShieldedVecEnv(envs, *arguments, **options)
        return super().__new__(cls)

    def __init__(
        self, envs: VectorEnv, model: Filter, penalty: Penalty = "auto", rules: StatedRules = (), learn: bool = True
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise HandrailError(
                f"ShieldedVectorEnv wraps a vector environment, not a {type(envs).__name__}. "
                "For one environment, use handrail.ShieldedEnv."
            )
        super().__init__(envs)
        if any(isinstance(layer, NormalizeObservation) for layer in _layers(envs)):
            raise HandrailError("The filter needs the log's units. Put NormalizeObservation around ShieldedVectorEnv.")
        spaces = envs.single_observation_space, envs.single_action_space
        self.shield_model, self._shield = model, BatchShield(model, *spaces, envs.num_envs, penalty, rules, learn=learn)
        self._shield.ask_masks, self._shield.ask_rulings = (_method(envs, name) for name in OWN_RULES)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        shield, everywhere = self._shield, np.ones(self.num_envs, bool)
        rows = (options or {}).get("reset_mask", everywhere)
        obs, info = self.env.reset(seed=seed, options=options and dict(options))  # it takes the mask out
        if seed is not None:
            seeds = range(seed, seed + self.num_envs) if np.ndim(seed) == 0 else seed
            shield.seed([each if chosen else None for each, chosen in zip(seeds, rows, strict=True)])
        shield.start(rows, obs, _by_row(info, "action_mask"))
        return obs, _with_notes(info, shield.idle_notes(), rows)

    def action_masks(self) -> np.ndarray:
        """A row of `ShieldedEnv.action_masks` for each environment. Where an episode has ended, all are true."""
        return self._shield.action_masks()

    def call(self, name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        """As the environment's own `call`, but the masks are the filter's."""
        if name == "action_masks":
            return tuple(self.action_masks())
        return _method(self.env, "call")(name, *arguments, **options)

    def step(self, actions: Any) -> Any:
        """Gives five values, or six if the environment does."""
        shield = self._shield
        delivered, idle = shield.deliver(actions), ~shield.moment.live
        if self._mode is AutoresetMode.DISABLED and idle.any():
            raise HandrailError(
                f"The episodes of environments {np.flatnonzero(idle).tolist()} have ended. "
                'Call reset(options={"reset_mask": terminated | truncated}).'
            )
        result = self.env.step(delivered)
        obs, reward, terminated, truncated, info = five_values(result)
        ended, same_step = np.logical_or(terminated, truncated), self._mode is AutoresetMode.SAME_STEP
        told = _by_row(info, "final_obs"), partial(_violated, info, self.num_envs), _by_row(info, "action_mask")
        costed = "cost" in info or "cost" in info.get("final_info", {})
        notes = shield.finish(obs, reward, ended, ended if same_step else idle, *told, costed)
        reward = (reward - notes["shield_penalty"]).astype(np.result_type(reward, np.float32))
        return obs, reward, *result[2:-1], _with_notes(result[-1], notes, np.ones(self.num_envs, bool))

    def close(self, **options: Any) -> None:
        self._shield.say_if_mostly()
        super().close(**options)


def _layers(envs: VectorEnv) -> Iterator[VectorEnv]:
    yield envs
    if isinstance(envs, VectorWrapper):
        yield from _layers(envs.env)


def _method(envs: VectorEnv, name: str) -> Any:
    """The vector environment's own, or else one that asks each of its environments; None if they have none."""
    if found := next((getattr(layer, name) for layer in _layers(envs) if hasattr(layer, name)), None):
        return found
    call = getattr(envs.unwrapped, "call", None)
    return partial(call, name) if call and all(call("has_wrapper_attr", name)) else None


def _by_row(info: dict[str, Any], key: str) -> dict[int, Any]:
    """Of the environments that gave the key."""
    if key not in info:
        return {}
    return {row: info[key][row] for row in np.flatnonzero(info.get(f"_{key}", np.ones(len(info[key])))).tolist()}


def _violated(info: dict[str, Any], n_rows: int) -> np.ndarray:
    """Where the step also reset an environment, the cost in its `final_info` counts."""
    found = np.zeros(n_rows, bool)
    for told in (info, info.get("final_info", {})):
        if (cost := np.asarray(told.get("cost", ()))).dtype == object:
            for row, each in _by_row(told, "cost").items():
                found[row] = violated({"cost": each})
        elif cost.size:
            np.copyto(found, ~(cost <= 0).reshape(n_rows, -1).all(1), where=told.get("_cost", True))
    return found


def _with_notes(info: dict[str, Any], notes: Notes, rows: np.ndarray) -> dict[str, Any]:
    return info | notes | {f"_{key}": rows.copy() for key in notes}
