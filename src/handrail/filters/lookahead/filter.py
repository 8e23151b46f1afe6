"""The look-ahead filter: how it is fitted to a log, and how it goes on learning."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import TooFewDemonstrations
from handrail.core.logs import Log
from handrail.core.protocols import Guard
from handrail.core.seeding import derive_seed
from handrail.core.state import State
from handrail.filters.base import FilterConfig, FilterSpec, StoredFilter
from handrail.filters.lookahead import hindsight, recovery
from handrail.filters.lookahead.account import BUDGET_STEPS, Account
from handrail.filters.lookahead.controller import asked_around
from handrail.filters.lookahead.dynamics import Dynamics
from handrail.filters.lookahead.edges import Edges, Leash, Sides
from handrail.filters.lookahead.experience import RECENT_STEPS, Experience, Taps, with_ring
from handrail.filters.lookahead.foresight import plan_of
from handrail.filters.lookahead.guard import BoxGuard, DiscreteGuard, LatticeGuard
from handrail.filters.lookahead.imagination import Fallback
from handrail.filters.lookahead.levels import notches_of
from handrail.filters.lookahead.rehearsal import Rehearsal
from handrail.filters.lookahead.trial import Trial
from handrail.filters.lookahead.units import beyond, credible, credible_in_log, encoded, units_of
from handrail.learning.determinism import reproducible
from handrail.logs.analysis import beyond_limits

logger = logging.getLogger(__name__)
MIN_STEPS, MAX_STEPS = 2000, 200_000  # of a log: fewer are refused, and of more a sample of episodes is used
MAX_COLUMNS, MAX_ACTIONS = 128, 64
_COLLISION = 8  # spreads of the model's errors
_LASTING, _WIDEST = 100, 200  # wild steps that are no passing fault; and the range then granted, in standard units
_FIRST_REFIT, _LONGEST_WAIT = 256, 32_768  # steps; the waits double in between


class LookaheadConfig(FilterConfig):
    type: str = "lookahead"
    budget: float = Field(1.0, ge=0.001, le=1000)  # violations that may be risked in 100,000 steps
    fallback: str | None = None  # module:name of a controller f(obs) -> action

    @property
    def references(self) -> list[str]:
        return [self.fallback] if self.fallback else []

    def unmet(self, spec: FilterSpec) -> str | None:
        if not len(spec.observations.numeric) or len(spec.observations) > MAX_COLUMNS:
            return f"an observation of at most {MAX_COLUMNS} columns, some of them numbers"
        if (len(spec.actions.edges) or spec.actions.n) > MAX_ACTIONS:
            return f"at most {MAX_ACTIONS} actions, or dimensions of a Box"
        return None


class Lookahead(StoredFilter):
    """Lets an action through if, in its model, the fallback could take over after it and stay within the limits."""

    Settings = LookaheadConfig
    insight = "handrail.filters.lookahead.insight:LookaheadInsight"
    graph = "handrail.filters.lookahead.graph:part"
    units: np.ndarray
    experience: Experience
    leash: Leash
    apart: np.ndarray  # [A, A]: how unlike the effects of two discrete actions are
    _dynamics: Dynamics
    _edges: Edges
    _design: Trial  # as of the last refit
    _trial: Trial  # with the edges and the caution of now
    _clone: Fallback
    _earlier: Fallback  # the clone as it was before it was last mended
    _tuned: Fallback
    _faithful: bool  # the model, to the log
    _account: Account
    _credible: tuple[np.ndarray, np.ndarray]  # as a rule, and once wild readings have lasted
    plan: tuple  # for the guards' compiled decisions

    def __init__(self, config: LookaheadConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        self.actions, self.discrete = spec.actions.whole(), not spec.actions.edges
        lattice, self.notches = self.actions.lattice, np.zeros(0, np.float32)
        sizes = lattice.sizes.clip(1.1) if lattice else np.ones(len(self.actions.edges) or self.actions.n)
        self._density = ((sizes - 1) / 2).astype(np.float32)  # a lone level's next notch lies off the scale
        self._rng = np.random.default_rng(0)
        self._refitted, self._refit_due, self._wild = 0, _FIRST_REFIT, 0

    @classmethod
    def fit(
        cls,
        log: Demonstrations,
        spec: FilterSpec,
        config: LookaheadConfig,
        seed: int,
        controller: Callable[[Any], Any] | None = None,
    ) -> Self:
        self, log = cls(config, spec), log.check(spec.observations, spec.actions, annotations=False)
        refuse_if_short(log)
        self._rng = rng = np.random.default_rng(derive_seed(seed, "lookahead"))
        with _learning():
            safe = self._take_in(log.whole, log.kept)
            n_columns, n_actions = len(self.observations), self.experience.rows.shape[1] - len(self.observations) - 1
            self._dynamics = Dynamics.untrained(n_columns, n_actions, rng)
            errors = self._refit_model(200)
            inputs = self.experience.transitions(rng.permutation(safe)[:50_000], self._dynamics.taps)[0]
            seen, taken = inputs[:, :-n_actions].copy(), inputs[:, -n_actions:].copy()
            asked = asked_around(controller or config.fallback, seen, self.units, self.notches, spec, rng)
            clone = recovery.clone(*asked or (seen, taken), 1 + n_columns, rng, discrete=self.discrete)
            self._clone = self._earlier = self._tuned = clone
            limited = np.unique(self._edges.column[self._edges.known]).tolist()
            failures = self._failures(np.arange(logged := self.experience.size))
            explained = [self._edges.blame(state, retreat=False) for state in failures]
            rehearsal = self._rehearsal(errors)
            self._faithful, wholly = self._trust(rehearsal, limited)
            unexplained = len(explained) - self._faithful * sum(explained)
            self._account = Account(config.budget, len(explained) / logged, unexplained)
            strays = taken - clone.act(discrete=self.discrete)(torch.from_numpy(seen)).numpy()
            slack = bool(limited) and wholly and 2 * unexplained <= len(explained)
            self.leash = Leash.of(strays, slack=slack, discrete=self.discrete)
            self._rehearse(rehearsal, None, [(100, 24), (100, 48), (100, 48)])
        self.start(1)
        return self

    def start(self, n_rows: int) -> Guard:
        # To mypy, the guards' protocol may set `credible`. They only read it.
        return (DiscreteGuard if self.discrete else LatticeGuard if self.actions.lattice else BoxGuard)(self, n_rows)  # type: ignore[arg-type]

    @property
    def horizon(self) -> int:
        """How many steps it now looks ahead."""
        return self._trial.horizon

    @property
    def steps(self) -> int:
        """That it has learned from since the log."""
        return self.experience.taken

    @property
    def violations(self) -> int:
        """In those steps. A run of violating steps counts once."""
        return self._account.violations

    @property
    def needs_cost(self) -> bool:
        """To notice a violation."""
        return not self._limits

    @property
    def credible(self) -> np.ndarray:
        """[2, columns]: a reading beyond these teaches nothing."""
        return self._credible[self._wild >= _LASTING]

    def __repr__(self) -> str:
        return f"Lookahead({self.horizon} steps ahead, limits {dict(self.spec.limits)}, {self.steps:,} steps taken)"

    def update(self, *, urgent: bool, wild: int) -> None:
        """After each step that joins `experience`. The model takes in a few at a time; all else is refitted seldom.

        `wild` steps were left out, since their readings were not `credible`.
        """
        self._wild += wild
        steps, account, experience = self.steps, self._account, self.experience
        if steps - account.steps < (32 if urgent else min(512, 32 + steps // 32)):
            return
        new = experience.latest(min(steps - account.steps, RECENT_STEPS))
        account.earn(steps - account.steps)
        experience.violated[new] |= beyond_limits(experience.after[new], self._limits)  # with or without a cost
        with _learning():
            for state in self._failures(new):
                self._answer(state)
            experience.after[new[faulty := beyond(experience.after[new], self.credible)]] = np.nan
            if (harmed := new[experience.violated[new]]).size:  # a collision follows laws that would spoil the model
                inputs, change, at = experience.transitions(harmed, self._dynamics.taps)
                experience.after[at[self._dynamics.surprise(inputs, change) > _COLLISION]] = np.nan
            self._dynamics = self._dynamics.with_steps(*experience.transitions(new, self._dynamics.taps)[:2], self._rng)
            self._edges.reach(experience.after[new[~(experience.violated[new] | faulty)]], unknown_too=account.widening)
            self.leash.lengthen(len(new) * account.pace(wary=not self._faithful))
            if steps >= self._refit_due:
                self._refitted, self._refit_due = steps, steps + min(steps, _LONGEST_WAIT)
                self._rehearse(self._rehearsal(self._refit_model(50)), self._design, [(30, 48)])
        self._wild = max(self._wild - len(new) // 10, 0)
        self._compile()

    def state_dict(self) -> State:
        size, dynamics, trial = self.experience.size, self._dynamics, self._design
        return {
            "units": self.units,
            "notches": self.notches,
            "apart": self.apart,
            "experience": [*(column[:size] for column in self.experience[:-2]), *self.experience[-2:]],
            "dynamics": [tuple(dynamics.taps), *dynamics[1:]],
            "trial": [tuple(trial.sides), *trial[1:]],
            **{name: tuple(getattr(self, f"_{name}")) for name in ("edges", "clone", "earlier", "tuned")},
            "leash": tuple(self.leash),
            "account": astuple(self._account),
            "counts": [self._refitted, self._refit_due, self._wild, self._faithful],
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        *columns, idle, counts = state["experience"]
        self.experience = Experience(*(with_ring(column, len(column) - counts[0]) for column in columns), idle, counts)  # type: ignore[call-arg,arg-type]
        self._dynamics = Dynamics(Taps(*state["dynamics"][0]), *state["dynamics"][1:])
        self._design = Trial(Sides(*state["trial"][0]), *state["trial"][1:])
        self._clone, self._earlier, self._tuned = (Fallback(*state[name]) for name in ("clone", "earlier", "tuned"))
        self.units, self._edges, self.leash = state["units"], Edges(*state["edges"]), Leash(*state["leash"])
        self._account = Account(*state["account"])
        self._refitted, self._refit_due, self._wild, self._faithful = state["counts"]
        self._rng.bit_generator.state, self.notches, self.apart = state["rng"], state["notches"], state["apart"]
        self._compile()

    def _take_in(self, log: Log, kept: np.ndarray) -> np.ndarray:
        """Sets the units, the experience and the edges. Returns the safe steps."""
        failed = np.bincount(log.episode, log.unsafe) > 0
        rank = self._rng.random(log.n_episodes) - failed * (failed.mean() < 0.1)  # rare failures are all kept
        rows = np.sort(np.argsort(rank[log.episode], kind="stable")[:MAX_STEPS])
        bounds = credible_in_log(log.obs[rows], self.spec.limits)
        sound, unsafe = ~beyond(log.obs[rows], bounds), log.unsafe.copy()
        if not sound.all():
            logger.warning("%d logged readings lie far from all others, and are left out as faults.", (~sound).sum())
            unsafe[rows[sound][(sound.cumsum() - 1).clip(0)[unsafe[rows] & ~sound]]] = True  # the failures stay
        rows = rows[sound]
        obs, after, action = log.obs[rows], log.next_obs[rows], log.action[rows]
        after[beyond(after, bounds)] = np.nan
        stretch = np.cumsum((np.diff(rows, prepend=-1) != 1) | (np.diff(log.episode[rows], prepend=-1) != 0))
        if self.actions.lattice:
            self.notches = notches_of(self.actions.lattice, obs, after, action)
        action = encoded(action, self.actions, self.notches)
        self.units = mean, scale = units_of(obs, after, action, self.spec.limits)
        steps = np.column_stack([(obs - mean) / scale, action, np.ones(len(obs))]).astype(np.float32)
        self.experience = Experience.of(steps, ((after - mean) / scale).astype(np.float32), stretch, unsafe[rows])
        self._edges = Edges.of(self._limits, steps[kept[rows], : len(mean)], steps[~unsafe[rows], : len(mean)])
        return np.flatnonzero(kept[rows])

    @property
    def _limits(self) -> dict[int, Any]:
        """The stated ones, in standard units."""
        (mean, scale), stated = self.units, self.spec.limits.items()
        return {c: ((ends - mean[c]) / scale[c]).astype(np.float32) for c, ends in stated if np.isfinite(ends).any()}

    def _failures(self, steps: np.ndarray) -> Iterator[np.ndarray]:
        """The states in which runs of violations began. One that no log shows is extrapolated."""
        seen, n = self.experience, len(self.observations)
        for at in steps[seen.violated[steps]]:
            before = at if seen.previous[at] < 0 else seen.previous[at]
            if before == at or not seen.violated[before]:
                yield np.where(np.isnan(seen.after[at]), 2 * seen.rows[at, :n] - seen.rows[before, :n], seen.after[at])

    def _answer(self, failure: np.ndarray) -> None:
        """Move a limit inwards if one explains the violation, and otherwise shorten the leash."""
        account = self._account
        alarming = account.spend()
        explained = self._edges.blame(failure, retreat=alarming) and self._faithful
        if not alarming:
            return
        account.unmended += not explained
        if not explained or account.overspent:
            self.leash.shorten(account.steps, wary=not self._faithful)
        if account.mend_failed:
            self._clone = self._earlier
        if explained or account.unmended >= hindsight.ENOUGH_FAILURES:
            self._refit_due = min(self._refit_due, self._refitted + max(2 * _FIRST_REFIT, self._refitted // 6))

    @property
    def _lags(self) -> bool:
        """Whether the model may read earlier steps."""
        return True

    def _refit_model(self, rounds: int) -> np.ndarray:
        """Returns its errors."""
        self._dynamics, errors = self._dynamics.refitted(self.experience, rounds, self._rng, lags=self._lags)
        return errors

    def _trust(self, rehearsal: Rehearsal, limited: list[int]) -> tuple[bool, bool]:
        return rehearsal.faithful(self._clone, limited)

    def _rehearsal(self, errors: np.ndarray) -> Rehearsal:
        given = self._dynamics, errors, self.experience, self._edges, self._density
        return Rehearsal(*given, self.config.budget / (2 * BUDGET_STEPS), self._rng, discrete=self.discrete)

    def _rehearse(self, rehearsal: Rehearsal, last: Trial | None, tunings: list[tuple[int, int]]) -> None:
        account, taps = self._account, self._dynamics.taps
        self._clone, self._earlier, self._tuned = (
            each.reading(len(taps.ranges) - len(self._density)) for each in (self._clone, self._earlier, self._tuned)
        )
        if account.unmended >= hindsight.ENOUGH_FAILURES:
            given = rehearsal.imagine, self.experience, taps.depth, self.leash.logged, self._rng
            self._earlier, self._clone = self._clone, hindsight.mended(self._clone, *given, discrete=self.discrete)
            account.unmended, account.mended_at = 0, account.steps
        if self._tuning:
            self._tuned, self._design = rehearsal.tuned(self._tuned, self._clone, last, tunings, account.caution)
        else:
            self._tuned, self._design = self._clone, rehearsal.trial(self._clone, last, faithful=self._faithful)
        self.apart = rehearsal.imagine.apart(rehearsal.starts[:128]) if self.discrete else np.zeros(0)
        self._compile()
        logger.debug("%r: cushions %s, leash %.2f", self, self._trial.cushion.round(2), self.leash.length[0])

    @property
    def _tuning(self) -> bool:
        return self._faithful and bool(self._edges.known.any()) and not self._account.worse_than_logged

    @property
    def _fallback(self) -> Fallback:
        return self._tuned if self._tuning else self._clone

    def _compile(self) -> None:
        account, dynamics = self._account, self._dynamics
        sides = self._edges.sides(self._design.cushion, account.caution, widening=account.widening)
        self._design = self._design._replace(sides=sides).doubting(dynamics.doubt)
        self._trial = self._design.eased(account.caution)
        self._credible = credible(dynamics.span, 2), credible(dynamics.span, _WIDEST)
        self.plan = plan_of(dynamics, self._fallback, self._trial, self.leash, self._density, discrete=self.discrete)


def refuse_if_short(log: Demonstrations) -> None:
    if (n := len(log) - log.n_episodes) < MIN_STEPS:
        raise TooFewDemonstrations(
            f"The log shows what followed {n:,} safe steps, and a model of the plant needs {MIN_STEPS:,}. Log more."
        )


@contextmanager
def _learning() -> Iterator[None]:
    """An agent may well step its environment with gradients off."""
    with reproducible(0), torch.inference_mode(False), torch.enable_grad():
        yield
