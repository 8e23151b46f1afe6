"""The look-ahead filter's running half: each row's latest steps, and the calls that judge and record the next."""

from typing import Protocol

import numpy as np

from handrail.core.actions import Actions
from handrail.core.protocols import Moment, Redraw, Verdict
from handrail.core.spaces import Observations
from handrail.core.state import Names, Stateful
from handrail.filters.lookahead import decisions, levels
from handrail.filters.lookahead.experience import MAX_LAG, Experience, remember, slide


class Model(Protocol):
    observations: Observations
    actions: Actions
    units: np.ndarray
    notches: np.ndarray
    experience: Experience
    credible: np.ndarray
    plan: tuple
    apart: np.ndarray

    def update(self, *, urgent: bool, wild: int) -> None: ...


class _Guard(Stateful):
    stateful: Names = ("_windows", "_last")

    def __init__(self, model: Model, n_rows: int) -> None:
        self._model, self._box = model, np.array([model.actions.centre, model.actions.half_width])
        self._windows = np.zeros((n_rows, MAX_LAG + 1, model.experience.rows.shape[1]), np.float32)
        self._last = np.full((n_rows, 2), -1)
        self._idle = Moment.idle(model.observations, model.actions, n_rows)  # judged at once, so that no step compiles

    def _see(self, moment: Moment, last_action: np.ndarray) -> None:
        model = self._model
        slide(
            self._windows, last_action, moment.obs, moment.t, moment.live, model.units, self._box, model.experience.idle
        )

    def learn(
        self, moment: Moment, action: np.ndarray, obs: np.ndarray, violated: np.ndarray, ended: np.ndarray
    ) -> None:
        model, step = self._model, (action.reshape(len(action), -1), obs, violated)
        scales = model.units, self._box, model.credible
        wild = remember(tuple(model.experience), self._windows, self._last, moment.t, moment.live, *step, *scales)
        model.update(urgent=bool(violated.any()), wild=wild)


class DiscreteGuard(_Guard):
    stateful = ("_credit", "_own")

    def __init__(self, model: Model, n_rows: int) -> None:
        super().__init__(model, n_rows)
        self.scores = np.zeros((n_rows, model.actions.n))
        self._credit, self._own = np.zeros(n_rows), np.zeros(n_rows, np.int64)
        self(self._idle)

    @property
    def apart(self) -> np.ndarray:
        return self._model.apart

    def __call__(self, moment: Moment) -> Verdict:
        self._see(moment, moment.last_action[:, None])
        leash = moment.last_action, self._own, self._credit
        return Verdict(*decisions.mask(self._model.plan, self._windows, moment.live, self.scores, *leash))


class BoxGuard(_Guard):
    stateful = ()

    def __init__(self, model: Model, n_rows: int) -> None:
        super().__init__(model, n_rows)
        self._verdict = Verdict(np.ones((n_rows, 1), bool), np.zeros(n_rows, bool), np.zeros(n_rows, bool))
        self.correct(self._idle, self._idle.last_point, None)

    def __call__(self, moment: Moment) -> Verdict:
        self._see(moment, moment.last_point)
        return self._verdict

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        """Only now is it known which steps are unfamiliar, so this fills that part of the verdict."""
        return decisions.correct(
            self._model.plan, self._windows, moment.live, proposed, self._box, self._verdict.unfamiliar
        )


class LatticeGuard(_Guard):
    stateful = ("_credit",)

    def __init__(self, model: Model, n_rows: int) -> None:
        super().__init__(model, n_rows)
        lattice = model.actions.lattice
        assert lattice
        self._lattice, self._credit = lattice, np.zeros((n_rows, len(lattice.sizes)))
        self._box = np.outer([0.0, 1.0], np.ones(len(lattice.sizes)))
        self._by_notch = lattice.values[np.lexsort((model.notches, lattice.dimension))]
        self._verdict = Verdict(np.ones((n_rows, 1), bool), np.zeros(n_rows, bool), np.zeros(n_rows, bool))
        self.correct(self._idle, lattice.nearest(self._idle.last_point), None)

    def __call__(self, moment: Moment) -> Verdict:
        self._credit[moment.live & (moment.t == 0)] = 0
        self._see(moment, self._notches(self._lattice.nearest(moment.last_point)))
        return self._verdict

    def levels(self, moment: Moment) -> np.ndarray:
        model, dimension = self._model, self._lattice.dimension
        return levels.passing_alone(model.plan, self._windows, moment.live, self._credit, dimension, model.notches)

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        lattice, strange, taken = self._lattice, self._verdict.unfamiliar, self._notches(proposed).astype(np.float32)
        stuck = levels.correct(self._model.plan, self._windows, moment.live, taken, self._credit, strange)
        return self._by_notch[lattice.first + np.rint((taken + 1) * (lattice.sizes - 1) / 2).astype(int)], stuck

    def learn(
        self, moment: Moment, action: np.ndarray, obs: np.ndarray, violated: np.ndarray, ended: np.ndarray
    ) -> None:
        super().learn(moment, self._notches(action), obs, violated, ended)

    def _notches(self, points: np.ndarray) -> np.ndarray:
        return self._model.notches[self._lattice.entries(points)].astype(float)
