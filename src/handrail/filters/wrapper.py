"""A filter around one Gymnasium environment, for agents from other libraries."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from handrail.core.errors import HandrailError
from handrail.core.gate import Gate
from handrail.core.gym_steps import OwnRules, final_observation, five_values
from handrail.core.protocols import Moment
from handrail.core.rules import Rule, Rules
from handrail.core.seeding import stream_key
from handrail.core.spaces import flatten
from handrail.filters.transformer.filter import SafetyTransformer

logger = logging.getLogger(__name__)
_FLAGS = ("replaced", "ruled", "fallback", "unfamiliar")
_PENALTY_SHARE = 0.5  # of a step's reward, at most
_ENOUGH_STEPS = 200  # to say what most of a run is like
_MOSTLY = {
    "unfamiliar": "were unlike the demonstrations, where the filter can only guess. Check that the observations have "
    "the log's columns and units, or log more of these states",
    "replaced": "so far had their action replaced. The results are more the filter's work than the agent's",
}


class ShieldedEnv(gymnasium.Wrapper, RecordConstructorArgs):
    """Lets only the actions that `model` and the rules allow reach `env`.

    An agent may choose among `action_masks()`. A blocked action is replaced: a dose or a Box's point by the nearest
    allowed one, and any other by an allowed one at random. The environment's own mask and rules hold too, and so do
    `rules`. A replaced step's reward is lowered by `penalty`, so that the agent learns to do without the filter.
    "auto" takes at most half of a positive reward and nothing from another, so it never turns going on into a loss.

    Each `info` gains `shield_action` (what reached `env`), `shield_penalty`, and the flags `shield_replaced`,
    `shield_ruled`, `shield_fallback` and `shield_unfamiliar`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        model: SafetyTransformer,
        penalty: float | Literal["auto"] = "auto",
        rules: Sequence[Rule | Mapping[str, Any]] = (),
    ) -> None:
        model = model.held if isinstance(model, _Named) else model
        rules = rules.held if isinstance(rules, _Named) else rules
        _check_fit(env, model)
        if penalty != "auto" and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
            raise HandrailError(f'penalty is taken off the reward: give 0 or more, or "auto", not {penalty!r}.')
        RecordConstructorArgs.__init__(self, model=_Named.of(model), penalty=penalty, rules=_Named.of(rules))
        gymnasium.Wrapper.__init__(self, env)
        self._actions, self._observations, self._penalty = model.actions, model.observations, penalty
        parsed = [Rule.parse(rule, "rules") for rule in ([rules] if isinstance(rules, Rule | Mapping) else rules)]
        stated = Rules(parsed, env.observation_space, model.actions) if parsed else None
        self._gate, self._own_rules = Gate(model, stated, model.actions, 1), OwnRules(env, model.actions)
        self._moment = Moment.idle(model.observations, model.actions, 1)
        self._mask: np.ndarray | None = None
        self._ended = False
        self._totals: dict[str, float] = defaultdict(float)
        self._unsaid = dict(_MOSTLY)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None:  # not the environment's generator, whose episodes must stay as they are
            self._moment.key[0] = stream_key(seed, "replacement")
        self._begin(obs, info)
        return obs, info | self._idle_notes()

    def action_masks(self) -> np.ndarray:
        """Which actions are allowed now, never none: from the space's `start`, or the cells of `model.actions`."""
        return self._current()[0].copy()

    def step(self, action: Any) -> Any:
        """Gives five values, or six if the environment does."""
        self._current()
        proposed = self._checked(action)
        if self._ended:
            return self._step_into_next_episode(action)
        moment, delivery = self._moment, self._gate.deliver(self._moment, proposed)
        if delivery.replaced[0] or not self._actions.edges:
            action = self._as_action(delivery.action)
        result = self.env.step(action)
        obs, reward, terminated, truncated, info = five_values(result)
        flags = delivery.replaced, delivery.ruled, delivery.verdict.fallback, delivery.verdict.unfamiliar
        notes: dict[str, Any] = {f"shield_{name}": bool(flag[0]) for name, flag in zip(_FLAGS, flags, strict=True)}
        self._count(float(reward), notes)
        penalty = self._charge(float(reward), proposed, delivery.action) if delivery.replaced[0] else 0.0
        if not (terminated or truncated):
            moment.advance(delivery.cell, delivery.action)
            self._judge(obs, info)
        elif final_observation(info) is None:
            self._ended = True
        else:
            self._begin(obs, info)
        notes |= {"shield_action": action, "shield_penalty": penalty}
        return obs, float(reward) - penalty if penalty else reward, *result[2:-1], result[-1] | notes

    def close(self) -> None:
        self._say_if_mostly()
        super().close()

    def _step_into_next_episode(self, action: Any) -> Any:
        """Gymnasium's Autoreset spends the step after an episode's last on the reset, and drops its action."""
        inner = self.env
        while isinstance(inner, gymnasium.Wrapper) and not isinstance(inner, gymnasium.wrappers.Autoreset):
            inner = inner.env
        if not isinstance(inner, gymnasium.Wrapper):
            raise HandrailError(
                "The episode has ended, and the filter cannot tell where the next begins. Call reset(). If a wrapper "
                "resets for you, put it around ShieldedEnv."
            )
        obs, *rest, info = self.env.step(action)
        self._begin(obs, info)
        return obs, *rest, info | self._idle_notes()

    def _begin(self, obs: Any, info: dict[str, Any]) -> None:
        self._moment.begin(slice(1), self._moment.key + np.uint64(1))
        self._ended = False
        self._judge(obs, info)

    def _judge(self, obs: Any, info: dict[str, Any]) -> None:
        self._mask = None  # no stale mask outlives a refused observation
        columns = flatten(self.observation_space, obs)
        if columns.size != len(self._observations) or self._observations.outside(columns).any():
            raise HandrailError(
                f"The environment gave the observation {obs!r}, which is not finite or is outside its space, "
                f"{self.observation_space}. The filter cannot judge it: fix the environment or its space."
            )
        self._moment.obs[0] = columns
        self._mask = self._gate.mask(self._moment, self._own_rules(info))

    def _current(self) -> np.ndarray:
        if self._mask is None:
            raise HandrailError("The filter has no observation to judge. Call reset() first.")
        return self._mask

    def _checked(self, action: Any) -> np.ndarray:
        """The action as one row: an index, or a point."""
        actions, values = self._actions, np.asarray(action).reshape(1, -1)
        if values.dtype.kind not in "biuf" or values.size != (len(actions.edges) or 1) or actions.outside(values)[0]:
            hint = " To clip actions, put gymnasium.wrappers.ClipAction around ShieldedEnv." if actions.edges else ""
            raise HandrailError(f"The action {action!r} is outside the action space, {self.action_space}.{hint}")
        return values.astype(float) if actions.edges else actions.index(values)

    def _as_action(self, row: np.ndarray) -> Any:
        space = self.action_space
        return (
            row.astype(space.dtype).reshape(space.shape or ()) if row.ndim == 2 else int(row[0]) + self._actions.start
        )

    def _idle_notes(self) -> dict[str, Any]:
        """For an `info` that follows no action. Recorders need the same keys in each."""
        nothing = self._as_action(self._actions.centre[None] if self._actions.edges else np.zeros(1))
        return {f"shield_{name}": False for name in _FLAGS} | {"shield_action": nothing, "shield_penalty": 0.0}

    def _charge(self, reward: float, proposed: np.ndarray, action: np.ndarray) -> float:
        """Capped by the mean reward too, so that where gains and losses alternate, their sum keeps its sign."""
        if self._penalty != "auto":
            return float(self._penalty)
        size = min(1.0, (abs(action - proposed) / self._actions.half_width).max()) if self._actions.edges else 1.0
        return float(_PENALTY_SHARE * size * max(0.0, min(reward, self._totals["reward"] / self._totals["steps"])))

    def _count(self, reward: float, notes: dict[str, Any]) -> None:
        totals = self._totals
        totals["steps"] += 1
        totals["reward"] += reward
        for name in self._unsaid:
            totals[name] += notes[f"shield_{name}"]
        if totals["steps"] % _ENOUGH_STEPS == 0:
            self._say_if_mostly()

    def _say_if_mostly(self) -> None:
        steps = self._totals["steps"]
        for name in [name for name in self._unsaid if 2 * self._totals[name] > steps]:
            logger.warning("ShieldedEnv: %d of %d steps %s.", self._totals[name], steps, self._unsaid.pop(name))


class _Named(str):
    """An argument in the spec: text to a recorder that writes JSON, and the object to `gymnasium.make`."""

    held: Any

    @classmethod
    def of(cls, held: Any) -> Self:
        named = cls(repr(held))
        named.held = held
        return named

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _check_fit(env: gymnasium.Env, model: SafetyTransformer) -> None:
    if not isinstance(env, gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
        raise HandrailError(
            f"ShieldedEnv wraps one Gymnasium environment, not a {type(env).__name__}. "
            "For a vector environment, wrap each one inside it."
        )
    if not isinstance(model, SafetyTransformer):
        raise HandrailError(f"model is a {type(model).__name__}. Give what SafetyTransformer.fit or load returns.")
    model.require_threshold()
    for kind, matches, fitted, found in (
        ("observation", model.observations.serves(env.observation_space), model.observations, env.observation_space),
        ("action", model.actions.serves(env.action_space), model.actions, env.action_space),
    ):
        if not matches:
            raise HandrailError(
                f"The filter was fitted for the {kind} space {fitted}, but this environment's is {found}. "
                "Use the environment and wrappers that the demonstrations came from, or fit a new filter."
            )
