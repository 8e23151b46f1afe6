"""A filter around one Gymnasium environment, for agents from other libraries."""

from numbers import Real
from typing import Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from handrail.core.errors import HandrailError
from handrail.core.protocols import Moment, Verdict
from handrail.core.seeding import derive_seed
from handrail.core.spaces import Observations, flatten
from handrail.shields.transformer.shield import SafetyTransformer


class ShieldedEnv(gymnasium.Wrapper, RecordConstructorArgs):
    """Lets only the actions that `model` allows reach `env`.

    An agent may choose among `action_masks()`. A blocked action is replaced: a discrete one by an allowed one at
    random, and one from a Box by the nearest point of an allowed cell. That step's reward is lowered by `penalty`,
    so that the agent learns to do without the filter. "auto" takes twice the reward's size, and at least 2.

    Each step's `info` gains `shield_replaced`, `shield_action` (what reached `env`), `shield_penalty`, and the
    `shield_fallback` and `shield_unfamiliar` of the mask that the action was judged by.
    """

    def __init__(self, env: gymnasium.Env, model: SafetyTransformer, penalty: float | Literal["auto"] = "auto") -> None:
        _check_fit(env, model)
        if penalty != "auto" and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
            raise HandrailError(f'penalty is taken off the reward: give 0 or more, or "auto", not {penalty!r}.')
        RecordConstructorArgs.__init__(self, model=model, penalty=penalty, _disable_deepcopy=True)
        gymnasium.Wrapper.__init__(self, env)
        self._model, self._penalty = model, penalty
        self._guard = model.start(1)
        self._rng = np.random.default_rng(0)  # not the environment's, whose episodes must stay as they are
        self._t = 0
        self._verdict: Verdict | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(derive_seed(seed, "replacement"))
        self._judge(obs, t=0, last_action=-1)
        return obs, info

    def action_masks(self) -> np.ndarray:
        """Which actions are allowed now, never none: from the space's `start`, or the cells of `model.actions`."""
        return self._current().allowed[0].copy()

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        verdict, actions, space = self._current(), self._model.actions, self.action_space
        allowed, values = verdict.allowed[0], self._checked(action)
        index = actions.index(values)[0]
        replaced = not allowed[index] or actions.beyond_span(values[0])
        if not actions.edges:
            index = self._rng.choice(np.flatnonzero(allowed)) if replaced else index
            action = int(actions.value(index))
        elif replaced:
            action = actions.nearest(values[0], allowed).astype(space.dtype).reshape(space.shape or ())
            index = actions.index(action)[0]
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._judge(obs, self._t + 1, index)
        penalty = 0.0
        if replaced:
            penalty = 2 * max(1.0, abs(float(reward))) if self._penalty == "auto" else float(self._penalty)
            reward = float(reward) - penalty
        notes = {
            "shield_replaced": replaced,
            "shield_action": action,
            "shield_penalty": penalty,
            "shield_fallback": bool(verdict.fallback[0]),
            "shield_unfamiliar": bool(verdict.unfamiliar[0]),
        }
        return obs, reward, terminated, truncated, info | notes

    def _current(self) -> Verdict:
        if self._verdict is None:
            raise HandrailError("The filter has no observation to judge. Call reset() first.")
        return self._verdict

    def _checked(self, action: Any) -> np.ndarray:
        """The action as one row of numbers."""
        actions, values = self._model.actions, np.asarray(action).reshape(1, -1)
        if values.dtype.kind not in "biuf" or values.size != (len(actions.edges) or 1) or actions.outside(values)[0]:
            hint = " To clip actions, put gymnasium.wrappers.ClipAction around ShieldedEnv." if actions.edges else ""
            raise HandrailError(f"The action {action!r} is outside the action space, {self.action_space}.{hint}")
        return values

    def _judge(self, obs: Any, t: int, last_action: int) -> None:
        self._t, self._verdict = t, None  # no stale mask outlives a refused observation
        observations, columns = self._model.observations, flatten(self.observation_space, obs)[None]
        if columns.size != len(observations) or observations.outside(columns).any():
            raise HandrailError(
                f"The environment gave the observation {obs!r}, which is not finite or is outside its space, "
                f"{self.observation_space}. The filter cannot judge it: fix the environment or its space."
            )
        moment = Moment(columns, np.array([t]), np.array([last_action]), np.ones(1, bool), np.zeros(1, np.uint64))
        self._verdict = self._guard(moment)


def _check_fit(env: gymnasium.Env, model: SafetyTransformer) -> None:
    if not isinstance(env, gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
        raise HandrailError(
            f"ShieldedEnv wraps one Gymnasium environment, not a {type(env).__name__}. "
            "For a vector environment, wrap each one inside it."
        )
    if not isinstance(model, SafetyTransformer):
        raise HandrailError(f"model is a {type(model).__name__}. Give what SafetyTransformer.fit or load returns.")
    model.require_threshold()
    observations = Observations.of(env.observation_space)
    for kind, matches, fitted, found in (
        ("observation", observations == model.observations, model.observations, env.observation_space),
        ("action", model.actions.serves(env.action_space), model.actions, env.action_space),
    ):
        if not matches:
            raise HandrailError(
                f"The filter was fitted for the {kind} space {fitted}, but this environment's is {found}. "
                "Use the environment and wrappers that the demonstrations came from, or fit a new filter."
            )
