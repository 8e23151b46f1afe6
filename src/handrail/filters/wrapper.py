"""A filter around one Gymnasium environment, for agents from other libraries."""

import logging
import math
import os
from copy import deepcopy
from operator import le
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import RecordConstructorArgs

from handrail.core.errors import HandrailError
from handrail.core.gate import Delivery
from handrail.core.gym_steps import OwnRules, final_observation, five_values, violated
from handrail.core.protocols import Filter
from handrail.core.spaces import flatten
from handrail.filters.shield import Penalty, Shield, StatedRules

logger = logging.getLogger(__name__)
_NO, _YES = np.zeros(1, bool), np.ones(1, bool)
_FEW_COLUMNS = 64  # for fewer, NumPy costs more than plain checks
_APART = (
    "This ShieldedEnv is in a subprocess, so its copy of the filter learns apart from the original and from any other. "
    "To learn together, make plain environments and wrap the vector environment: handrail.ShieldedVectorEnv(envs, "
    "model). To freeze the copy, pass learn=False."
)


class ShieldedEnv(gymnasium.Wrapper, RecordConstructorArgs):
    """Lets only the actions that `model` and the rules allow reach `env`.

    Put it where it sees what the log holds: inside any wrapper that normalises observations or rescales actions.
    Spaces that differ from the filter's are an error, as are an action outside its space, an observation that is not
    finite, and a step before `reset` or after an episode's end. The bounds of a Box observation are not compared.

    An agent may choose among `action_masks()`. A blocked action is replaced: a dose or a Box's point by the nearest
    allowed one, and any other by the nearest in effect or, if the filter cannot tell, by any allowed one, evenly.
    The environment's own mask and rules hold too. Dose rules come from the environment, not from the filter.

    Each `info` gains `shield_action` (what reached `env`), `shield_penalty`, and the flags `shield_replaced`,
    `shield_ruled`, `shield_fallback` and `shield_unfamiliar`. A recorder around the wrapper sees proposals, so it
    must keep the infos.

    Args:
        env: One Gymnasium environment. If its steps have Safety-Gymnasium's six values, so have the wrapper's.
        model: Any filter.
        penalty: Taken off a replaced step's reward, so that the agent learns to do without the filter. "auto" takes
            at most half of a positive reward and nothing from another, so it never turns going on into a loss.
            Where episodes can end early, keep a number below a step's reward.
        rules: `Rule`s, which no filter overrides.
        learn: Whether a filter that learns does so from each step, in place: wrappers in one process that share
            `model` learn together. A violation is a step beyond its limits, or whose cost is above zero.
    """

    def __init__(
        self, env: gymnasium.Env, model: Filter, penalty: Penalty = "auto", rules: StatedRules = (), learn: bool = True
    ) -> None:
        model = model.held if isinstance(model, _Named) else model
        rules = rules.held if isinstance(rules, _Named) else rules
        if not isinstance(env, gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
            raise HandrailError(
                f"ShieldedEnv wraps one Gymnasium environment, not a {type(env).__name__}. "
                "For a vector environment, use handrail.ShieldedVectorEnv."
            )
        self._shield = shield = Shield(model, env.observation_space, env.action_space, 1, penalty, rules, learn=learn)
        RecordConstructorArgs.__init__(
            self, model=_Named.of(model), penalty=penalty, rules=_Named.of(rules), learn=learn
        )
        gymnasium.Wrapper.__init__(self, env)
        self.shield_model, self._gate, self._moment, actions = model, shield.gate, shield.moment, shield.actions
        self._own_rules, self._dims = OwnRules(env, actions), len(actions.edges)
        self._box: list[list[float]] = actions.tolerated.tolist() if actions.edges else []
        self._width, self._process = len(shield.observations), getattr(model, "process", os.getpid())
        self._mask: np.ndarray | None = None
        self._ended = False

    @property
    def spec(self) -> EnvSpec:  # type: ignore[override]
        """Never None: it is all that tells the reader of a recording that its actions were only proposed."""
        held, marks = {"env": _Named.of(self)}, (self.wrapper_spec(),)
        return super().spec or _Unregistered(
            "Unregistered", nondeterministic=True, kwargs=held, additional_wrappers=marks
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._gate.learns and self._process != os.getpid():
            self._process = os.getpid()
            logger.warning(_APART)
        obs, info = self.env.reset(seed=seed, options=options)
        self._shield.seed([seed])
        self._begin(obs, info)
        return obs, info | self._idle_notes()

    def action_masks(self) -> np.ndarray:
        """Which actions are allowed now, never none: from the space's `start`, or the cells of `model.actions`.

        For MultiDiscrete and MultiBinary actions, each dimension's levels in turn.
        """
        return self._shield.masks(self._current())[0]

    def step(self, action: Any) -> Any:
        """Gives five values, or six if the environment does."""
        self._current()
        proposed = self._checked(action)
        if self._ended:
            return self._step_into_next_episode(action)
        shield, moment, delivery = self._shield, self._moment, self._gate.deliver(self._moment, proposed)
        verdict, replaced = delivery.verdict, delivery.replaced.item()
        if not self._dims:
            action = delivery.action.item() + shield.actions.start
        elif replaced or shield.actions.whole_numbers:
            action = shield.as_actions(delivery.action)[0]
        result = self.env.step(action)
        obs, reward, terminated, truncated, info = five_values(result)
        shield.count(1, float(reward), replaced, unfamiliar := verdict.unfamiliar.item())
        penalty = shield.charge(float(reward), *shield.moves(proposed, delivery.action)) if replaced else 0.0
        notes = {
            "shield_replaced": replaced,
            "shield_ruled": delivery.ruled.item(),
            "shield_fallback": verdict.fallback.item(),
            "shield_unfamiliar": unfamiliar,
            "shield_action": action,
            "shield_penalty": penalty,
        }
        if terminated or truncated:
            self._end(delivery, obs, info)
        else:
            columns = self._columns(obs)
            if shield.learns("cost" in info):
                self._gate.learn(moment, delivery, columns[None], _YES if violated(info) else _NO, _NO)
            moment.advance(delivery.cell, delivery.action)
            self._judge(columns, info)
        return obs, float(reward) - penalty if penalty else reward, *result[2:-1], result[-1] | notes

    def close(self) -> None:
        self._shield.say_if_mostly()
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
        self._shield.begin(slice(1))
        self._ended = False
        self._judge(self._columns(obs), info)

    def _end(self, delivery: Delivery, obs: Any, info: dict[str, Any]) -> None:
        """If the step also reset the environment, `obs` is the next episode's first."""
        final, self._ended = final_observation(info), True
        if self._shield.learns("cost" in (told := info | info.get("final_info", {}))):
            last = self._columns(obs if final is None else final)[None]
            self._gate.learn(self._moment, delivery, last, _YES if violated(told) else _NO, _YES)
        if final is not None:
            self._begin(obs, info)

    def _columns(self, obs: Any) -> np.ndarray:
        columns, observations = flatten(self._shield.observation_space, obs), self._shield.observations
        few = columns.size < _FEW_COLUMNS and not len(observations.categorical)
        plainly_fine = few and math.isfinite(sum(columns.tolist()))
        if columns.size != self._width or (not plainly_fine and observations.outside(columns).any()):
            self._mask = None  # no stale mask outlives a refused observation
            self._shield.refuse_observation(obs)
        return columns

    def _judge(self, columns: np.ndarray, info: dict[str, Any]) -> None:
        self._mask, self._moment.obs[0] = None, columns
        self._mask = self._gate.mask(self._moment, self._own_rules(info))

    def _current(self) -> np.ndarray:
        if self._mask is None:
            self._shield.refuse_before_reset()
        return self._mask

    def _checked(self, action: Any) -> np.ndarray:
        """The action as one row: an index, or a point. For one row, NumPy costs more than these plain checks."""
        values, actions = np.asarray(action).reshape(1, -1), self._shield.actions
        if values.dtype.kind in "biuf" and values.size == (self._dims or 1) and not actions.whole_numbers:
            numbers = values.tolist()[0]
            if self._dims and all(map(le, self._box[0], numbers)) and all(map(le, numbers, self._box[1])):
                return values.astype(float)
            if not self._dims and (index := numbers[0] - actions.start) in range(actions.n):
                return np.array([int(index)])
        return self._shield.checked(action)

    def _idle_notes(self) -> dict[str, Any]:
        return self._shield.by_row(self._shield.idle_notes())[0]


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


class _Unregistered(EnvSpec):
    def make(self, **_: Any) -> gymnasium.Env:
        """Gymnasium's checker asks any spec for a second environment."""
        return deepcopy(self.kwargs["env"].held)
