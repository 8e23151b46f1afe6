"""A filter in a control loop, with no environment. Whatever a step is given, it returns an action."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.core.config import import_named
from handrail.core.errors import HandrailError
from handrail.core.gate import Gate
from handrail.core.gym_steps import legal_rows
from handrail.core.protocols import Moment
from handrail.core.readings import Readings
from handrail.core.rules import SILENT, Dosing, Rule, Rules, parse_rules
from handrail.filters.insight import Insight, Reason

logger = logging.getLogger(__name__)


class Decision(NamedTuple):
    """The flags of the latest step. The first four are `ShieldedEnv`'s."""

    replaced: bool = False
    ruled: bool = False
    fallback: bool = False  # nothing passed, or there was nothing to judge
    unfamiliar: bool = False
    bad_reading: bool = False  # missing, not finite, beyond 1e20, or not one of its column's categories
    bad_proposal: bool = False
    error: Exception | None = None  # that a rule or the filter raised


def rules_for(model: Any, rules: Any) -> tuple[list[Rule], Dosing | None]:
    """The stated rules; and the rules on amounts that are among them, or else that the filter's task had."""
    given = [rules] if isinstance(rules, Rule | Mapping | Dosing) else list(rules)
    own = model.dosing and import_named(model.dosing["type"]).parse(model.dosing)
    stated = parse_rules([rule for rule in given if not isinstance(rule, Dosing)])
    return stated, next((rule for rule in given if isinstance(rule, Dosing)), own)


class LoopGuard:
    """`reset()` at an episode's start, then `action = step(obs, proposed)` once a step. It never changes the filter.

    It assumes that each action which it returns is the one taken.
    """

    def __init__(self, model: Any, rules: Any = ()) -> None:
        self._model, self._actions, observations = model, model.actions, model.observations
        self._readings, self._space = Readings(observations), spaces.Box(-np.inf, np.inf, (len(observations),))
        stated, dosing = rules_for(model, rules)
        self._stated, self._doser = list(map(self._tamed, stated)), dosing and dosing.start()
        self._asks = any(callable(rule.when) for rule in self._stated)
        self.rules = Rules(self._stated, self._space, self._actions) if stated else None
        self._gate = Gate(model, self.rules, self._actions, 1)
        self.insight: Insight = import_named(model.insight)(model, self._gate.guard)
        self._moment = Moment.idle(observations, self._actions, 1)
        self._shape, self._warned = (len(self._actions.edges),), False
        self.reset()
        with suppress(HandrailError):  # from rules that cannot hold together
            for _ in range(2):  # so that no real step compiles
                self._decide(self._readings.columns(None), None, None)
        self.reset()

    def reset(self) -> None:
        self._moment.begin(slice(1), np.zeros(1, np.uint64))
        self._moment.obs[0] = self.insight.typical
        self._action = Insight(self._model, None).fallback(self._moment)
        self._whole: Any = None  # the latest observation that lacked nothing, for rules' functions
        self._proposed: np.ndarray | None = None
        self._error: Exception | None = None
        self.decision = Decision()

    def step(self, obs: Any, proposed: Any, mask: Any = None) -> Any:
        """The action to take: an int, or an array. `mask` is true for the actions that are legal now.

        `obs` is as the environment gives it, or flat columns. It never raises, and `decision` says what happened:
        - On a bad reading or proposal the fallback acts, under the rules. A finite point beyond a Box is only clipped.
        - If a rule's function raises, that rule's `only` and `never` hold.
        - If the filter raises or the rules leave no action, the fallback acts with no rules. If that fails too, the
          last action is repeated.
        """
        self._error, columns = None, self._readings.columns(obs)
        self._lost = np.isnan(columns)
        whole, self._proposed = not self._lost.any(), self._parsed(proposed)
        try:
            if whole and self._asks:
                self._whole = deepcopy(obs)  # a loop may well write its next reading over this one
            flags = self._decide(columns, self._proposed if whole else None, mask)
        except Exception as error:
            self._error, flags = error, self._carry_on()
        self.decision = flags._replace(bad_reading=not whole, bad_proposal=self._proposed is None, error=self._error)
        if self._error and not self._warned:
            self._warned = True
            logger.warning("The guard goes on despite an error, which `decision.error` holds: %r", self._error)
        if self._actions.edges:
            return self._action.astype(np.int64 if self._actions.lattice else np.float32).reshape(self._shape)
        return self._actions.value(self._action)[0].item()

    def expected(self) -> np.ndarray:
        """The columns that would stand in for the next reading, were it lost."""
        last = self._moment.obs[0]
        guess = self.insight.expected(self._moment) if self._moment.t[0] else last
        return np.where(self._readings.usable(guess), guess, last)

    def why(self) -> Reason:
        """Of the latest step, worked out only now.

        Its `cause` is "allowed"; "reading", "proposal" or "error", as flagged; "rule"; "limit", where a trial came too
        near one; "frontier", where it went beyond where a column has safely been; "unfamiliar"; "leash", too far from
        the fallback's action; "score", under the Transformer's threshold; or "filter", blocked by any other.
        """
        decision, proposed, moment = self.decision, self._proposed, self._moment._replace(t=self._moment.t - 1)
        if decision.error:
            return Reason("error", f"A rule or the filter raised {decision.error!r}.")
        if decision.bad_reading:
            column = None if self._lost.all() else int(self._lost.argmax())
            what = "The reading" if column is None else f"The reading of {self.insight.name(column)}"
            return Reason("reading", f"{what} is missing or impossible, so the fallback acts.", column)
        if decision.bad_proposal:
            return Reason("proposal", f"The proposal is not one of the actions, {self._actions}, so the fallback acts.")
        if proposed is None:
            raise HandrailError("There is no decision to explain. Call step() first.")
        if by_rule := self._by_rule(proposed):
            return by_rule
        if decision.replaced or decision.fallback or decision.unfamiliar:
            return self.insight.why(moment, proposed, unfamiliar=decision.unfamiliar)
        return Reason("allowed", "The proposal is allowed.")

    def _decide(self, columns: np.ndarray, proposed: np.ndarray | None, mask: Any) -> Decision:
        """The history holds what the filter expected of a lost column, so that its steps stay evenly spaced."""
        moment, gate = self._moment, self._gate
        if (lost := np.isnan(columns)).any():
            columns = np.where(lost, self.expected(), columns)
        moment.obs[0] = columns
        ruling = self._doser(moment.obs, moment.t) if self._doser else SILENT
        self._ruling = ruling if mask is None else ruling._replace(legal=self._as_row(mask))
        gate.mask(moment, self._ruling)
        delivery = gate.deliver(moment, self.insight.fallback(moment) if proposed is None else proposed)
        if not np.isfinite(delivery.action).all():
            raise FloatingPointError("The filter's action is not finite.")
        self._action, verdict, own = delivery.action, delivery.verdict, proposed is None
        moment.advance(delivery.cell, delivery.action)
        replaced, fallback = own or delivery.replaced.item(), own or verdict.fallback.item()
        return Decision(replaced, delivery.ruled.item(), fallback, verdict.unfamiliar.item())

    def _carry_on(self) -> Decision:
        """With the fallback's action or, if even that fails, the last."""
        with suppress(Exception):
            if np.isfinite(action := self.insight.fallback(self._moment)).all():
                self._action = action
        self._moment.advance(self._actions.index(self._action) if self._actions.edges else self._action, self._action)
        return Decision(replaced=True, fallback=True)

    def _parsed(self, proposed: Any) -> np.ndarray | None:
        """As one row, or None if it is no action. A point beyond the Box is clipped."""
        actions = self._actions
        with suppress(Exception):
            values = np.asarray(proposed.tolist() if hasattr(proposed, "detach") else proposed)
            row = values.reshape(1, len(actions.edges) or 1)
            if row.dtype.kind in "biuf" and np.isfinite(row).all():
                if actions.mask_size and actions.outside(row)[0]:
                    return None
                if not actions.edges:
                    return actions.index(row)
                self._shape = values.shape or self._shape
                return row.astype(float).clip(*actions.box)
        return None

    def _as_row(self, mask: Any) -> np.ndarray | None:
        try:
            return legal_rows([mask], self._actions)
        except Exception as error:
            self._error = error
            return None

    def _tamed(self, rule: Rule) -> Rule:
        """A function gets the observation as `step` did. With no answer from it, the rule only restricts."""
        if isinstance(rule.when, dict):
            return rule
        when: Callable[[Any], Any] = import_named(rule.when) if isinstance(rule.when, str) else rule.when

        def holds(_: Any) -> bool:
            try:
                if self._whole is not None:
                    return bool(when(self._whole))
            except Exception as error:
                self._error = error
            return bool(rule.only or rule.never)

        return rule.model_copy(update={"when": holds})

    def _by_rule(self, proposed: np.ndarray) -> Reason | None:
        obs, live, decision = self._moment.obs, self._moment.live, self.decision
        legal, highest, _ = self._ruling
        entries = lattice.entries(proposed) if (lattice := self._actions.lattice) else proposed
        if legal is not None and not legal[0, entries].all():
            return Reason("rule", "The mask says that the proposal is not legal.")
        if highest is not None and (proposed > highest).any():
            return Reason("rule", "The dose rules forbid the proposal.")
        for number, rule in enumerate(self._stated):
            alone = Rules([rule], self._space, self._actions)
            if self._actions.edges:
                allows = np.isfinite(alone.correct(obs, live, proposed, np.nan * proposed)).all()
                forbids = (alone.correct(obs, live, proposed, proposed) != proposed).any()
            else:
                allows, forbids = (found[0, proposed[0]] for found in alone.mask(obs, live))
            if forbids or (allows and decision.ruled and not decision.replaced):
                return Reason("rule", f"Rule {number} {'forbids' if forbids else 'allows'} the proposal.", rule=number)
        if highest is not None and decision.ruled and not decision.replaced:
            return Reason("rule", "The dose rules allow the proposal.")
        return None
