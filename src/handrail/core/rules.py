"""Stated rules, which no learned filter can override: actions that are always or never allowed in given states."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from pydantic import Field, NonNegativeInt, model_validator

from handrail.core.actions import Actions
from handrail.core.config import Config, import_named
from handrail.core.errors import HandrailError
from handrail.core.spaces import Observations, unflatten

Ends = tuple[float | None, float | None]  # [low, high], both included; None is no bound


def closed(ends: Ends) -> tuple[float, float]:
    return -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]


class Ruling(NamedTuple):
    """What an environment itself says of the next action. None says nothing."""

    legal: np.ndarray | None = None  # [B, `mask_size`]: its own mask, which binds unfiltered agents too
    # For actions that are amounts, in rising order. A blocked one becomes the nearest that is allowed.
    highest: np.ndarray | None = None  # [B]: no higher index, or on a Box no higher amount, is allowed
    less_is_safer: np.ndarray | None = None  # [B]: whatever is below an allowed action is allowed


SILENT = Ruling()


class Dosing(Config):
    """An environment's ruling on amounts, worked out from observations alone, for use without the environment."""

    type: str  # `module:Class`

    def start(self) -> Callable[[np.ndarray, np.ndarray], Ruling]:
        """For one row. It is given `obs` [1, D] and `t` [1] once a step."""
        raise NotImplementedError

    def graph(self, graph: Any, obs: Any, t: Any) -> Ruling:
        """The same, in an exported file."""
        raise NotImplementedError


class Rule(Config):
    """In the states where `when` holds, actions that pass whatever the filter says (`always`), that do not (`never`),
    or that alone may (`only`). The last two win over the first.

    `when` is `{column: (low, high)}`, ends included and None for no bound, or a function of the observation. Left out,
    it is every state. Discrete actions are listed. Others are given by (low, high) for each dimension, or one pair for
    all, and take no `never`.
    """

    # Ranges by observation column, all of which must hold; or f(obs) -> bool, or its module:name
    when: dict[NonNegativeInt, Ends] | str | Callable[[Any], Any] = Field(default_factory=dict)
    always: tuple[int, ...] | tuple[Ends, ...] = ()
    never: tuple[int, ...] = ()
    only: tuple[int, ...] | tuple[Ends, ...] = ()

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.always or self.never or self.only):
            raise ValueError("Say what the rule does: set always, never or only.")
        ranges = [*(self.when.values() if isinstance(self.when, dict) else ()), *self.always, *self.only]
        if any(isinstance(ends, tuple) and closed(ends)[0] > closed(ends)[1] for ends in ranges):
            raise ValueError("Write each range as [low, high].")
        return self


def parse_rules(rules: Any) -> list[Rule]:
    """From one rule or several, each a `Rule` or its keys."""
    return [Rule.parse(rule, "rules") for rule in ([rules] if isinstance(rules, Rule | Mapping) else rules)]


class Rules:
    """Rules, checked against the spaces that they speak of. `never` and `only` win over `always`."""

    def __init__(self, rules: Sequence[Rule], observation_space: Space, actions: Actions) -> None:
        self._space, self._actions, n_columns = observation_space, actions, len(Observations.of(observation_space))
        self.when = [import_named(rule.when) if isinstance(rule.when, str) else rule.when for rule in rules]
        for when in self.when:
            if isinstance(when, dict) and max(when, default=0) >= n_columns:
                raise HandrailError(f"A rule names column {max(when)}; observations have {n_columns}, counted from 0.")
        self.always, self.only = zip(*map(self._box if actions.edges else self._sets, rules), strict=True)

    def mask(self, obs: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The discrete actions, or levels, [B, A] that are always allowed, and those that are never."""
        holds, always, only = self._holds(obs, live), np.array(self.always), np.array(self.only)
        if lattice := self._actions.lattice:
            always, only = lattice.within(always[:, 0], always[:, 1]), lattice.within(only[:, 0], only[:, 1])
        return holds.T @ always, holds.T @ ~only

    def correct(self, obs: np.ndarray, live: np.ndarray, proposed: np.ndarray, filtered: np.ndarray) -> np.ndarray:
        """The points [B, dims] to take, given what the policy proposed and what the filter made of it."""
        holds = self._holds(obs, live)[..., None]
        (low, high), (floor, ceiling) = (np.stack(boxes, 1)[:, :, None] for boxes in (self.always, self.only))
        passes = (holds & (proposed >= low) & (proposed <= high)).all(2).any(0)
        floor, ceiling = np.where(holds, floor, -np.inf).max(0), np.where(holds, ceiling, np.inf).min(0)
        refuse_contradiction((floor > ceiling).any(1), obs)
        return np.where(passes[:, None], proposed, filtered).clip(floor, ceiling)

    def _holds(self, obs: np.ndarray, live: np.ndarray) -> np.ndarray:
        """[rule, B]"""
        holds = np.tile(live, (len(self.when), 1))
        for found, when in zip(holds, self.when, strict=True):
            if callable(when):
                found[live] = [bool(when(unflatten(self._space, row))) for row in obs[live]]
            else:
                for column, (low, high) in zip(when, map(closed, when.values()), strict=True):
                    found &= (obs[:, column] >= low) & (obs[:, column] <= high)
        return holds

    def _sets(self, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        values = self._actions.value(np.arange(self._actions.n))
        for action in (*rule.always, *rule.never, *rule.only):
            if isinstance(action, tuple) or action not in values:
                raise HandrailError(f"A rule names the action {action}, and the actions are {self._actions}.")
        always, never, only = (np.isin(values, np.array(listed)) for listed in (rule.always, rule.never, rule.only))
        return always, (only | (not rule.only)) & ~never

    def _box(self, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest corner [2, dims] of what is always allowed, and of all that is."""
        whole, dims = self._actions.box, len(self._actions.edges)

        def corners(ranges: tuple[Any, ...]) -> np.ndarray:
            if rule.never or len(ranges) not in (1, dims) or not all(isinstance(ends, tuple) for ends in ranges):
                raise HandrailError(
                    f"The actions are a {self._actions}. Give a rule's `always` or `only` as one [low, high] for "
                    f"each of its {dims} dimension(s), as in only: [[null, 0.5]]. `never` is for Discrete actions."
                )
            low, high = np.broadcast_to(np.array([closed(ends) for ends in ranges]).T, whole.shape)
            low, high = (np.ceil(low), np.floor(high)) if self._actions.lattice else (low, high)
            if (np.maximum(low, whole[0]) > np.minimum(high, whole[1])).any():
                raise HandrailError(f"A rule's range {ranges} lies outside the actions, a {self._actions}.")
            return np.float32([low, high])  # type: ignore[arg-type,return-value]

        return corners(rule.always) if rule.always else np.full_like(whole, np.nan), corners(
            rule.only or ((None,) * 2,)
        )


def refuse_contradiction(stuck: np.ndarray, obs: np.ndarray) -> None:
    if stuck.any():
        raise HandrailError(f"The rules leave no action at the observation {obs[stuck][0]}. Loosen one of them.")
