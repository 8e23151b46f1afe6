"""What is worked out in the model after each refit: whether to trust it, the fallback, and the trial."""

from collections.abc import Sequence

import numpy as np
import torch

from handrail.filters.lookahead import recovery
from handrail.filters.lookahead.dynamics import Dynamics
from handrail.filters.lookahead.edges import Edges
from handrail.filters.lookahead.experience import Experience
from handrail.filters.lookahead.imagination import Fallback, Imagination
from handrail.filters.lookahead.trial import MIN_HORIZON, Trial, design_trial, draw_errors

_ASTRAY, _MOST_ASTRAY = 0.25, 0.04  # standard units beyond what a column has been; the share of futures that go there
_PINNED = 0.01  # of a column's steps: with more at an extreme it saturates, and with fewer one way it is a clock


class Rehearsal:
    """`errors` are the model's, and `chance` is that of a violation which may be risked on a step."""

    def __init__(
        self,
        dynamics: Dynamics,
        errors: np.ndarray,
        seen: Experience,
        edges: Edges,
        density: np.ndarray,
        chance: float,
        rng: np.random.Generator,
        *,
        discrete: bool,
    ) -> None:
        self._dynamics, self._errors, self._edges, self._chance = dynamics, errors, edges, chance
        self._seen, self._rng, self._discrete = seen, rng, discrete
        self.imagine = imagine = Imagination(dynamics, edges.column[edges.known], density)
        windows = seen.windows(rng.permutation(seen.sample(768, rng)), dynamics.taps.depth)
        whole = torch.from_numpy(windows[np.isfinite(windows[:, 0, 0])])
        self.starts = recovery.pushed(imagine, whole, edges.sides(0.2), rng, discrete=discrete)
        self._home = torch.from_numpy(seen.windows(rng.integers(seen.counts[0], size=4096), dynamics.taps.depth))
        self._states = self._home[:, 0, : imagine.n_columns]

    def faithful(self, clone: Fallback, columns: Sequence[int]) -> tuple[bool, bool]:
        """Whether the controller, played in the model with its errors, stays about where it has really been: in the
        `columns`, or in all if there are none; and in all.

        Where legs strike the ground it does not. A fallback that is tuned in such a model falls over in the plant.
        """
        luck, span = draw_errors(self._errors, 48, 512, self._rng), torch.from_numpy(self._dynamics.span)
        states = self.imagine(self._home[:512], clone.act(discrete=self._discrete), luck).states
        free = (self._states[:, None] == span).any(1).float().mean(0) < _PINNED
        changes = (self._seen.after - self._seen.rows[:, : self.imagine.n_columns])[: self._seen.size]
        free &= torch.from_numpy(np.minimum((changes > 0).mean(0), (changes < 0).mean(0)) > _PINNED)
        astray = (((states < span[0] - _ASTRAY) | (states > span[1] + _ASTRAY)) & free).any(0)
        some, every = (float(astray[:, each].any(1).float().mean()) for each in (columns or slice(None), slice(None)))
        return some < (_MOST_ASTRAY if columns else _MOST_ASTRAY / 3), every < _MOST_ASTRAY

    def trial(self, fallback: Fallback, last: Trial | None, *, faithful: bool = True) -> Trial:
        peak, act = int(np.clip(last.horizon // 2, 10, 20)) if last else 12, fallback.act(discrete=self._discrete)
        limits = self._edges.known & faithful  # bad luck may cross a mere frontier, and a poor model's is absurd
        given = self._edges, limits, self.starts, self._errors, self._chance, peak, self._rng
        trial = design_trial(self.imagine, act, *given)
        if not faithful:
            trial = trial._replace(horizon=MIN_HORIZON, longest=MIN_HORIZON)
        return trial.doubting(self._dynamics.doubt).forgiving(self.imagine, self._home[:512], act, ~limits)

    def tuned(
        self,
        fallback: Fallback,
        clone: Fallback,
        last: Trial | None,
        tunings: Sequence[tuple[int, int]],
        caution: float,
    ) -> tuple[Fallback, Trial]:
        """Tune the fallback and design the trial in turn. A tuning has so many rounds, of so many steps at most."""
        trial = (last or self.trial(fallback, None)).doubting(self._dynamics.doubt)
        for rounds, longest in tunings:
            bound = np.where(self._edges.known, trial.sides.bound, np.float32(1e3))
            aims = trial.eased(caution)._replace(sides=trial.sides._replace(bound=bound))
            given = self.imagine, aims, self.starts, self._errors, self._states, rounds, longest, self._rng
            fallback = recovery.tuned(fallback, clone, *given, discrete=self._discrete)
            trial = self.trial(fallback, trial)
        return fallback, trial
