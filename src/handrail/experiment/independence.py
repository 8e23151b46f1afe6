"""Whether a policy's episodes are independent draws, as every confidence interval assumes.

An episode that follows from its own seed alone comes out the same whatever is played before or beside it. State that
the environment, the policy or the filter shares between episodes shows as a difference, wherever it is kept.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch

from handrail.core.config import EnvConfig
from handrail.core.protocols import Filter, Policy
from handrail.core.rollout import UNLIMITED, Rollout
from handrail.experiment.components import opened
from handrail.learning.determinism import reproducible

PHASE = "independence_check"
_ROWS = 4
_STEPS_ALONE = 30  # few, since a smaller batch may round differently, and that can grow


class IndependenceCheck:
    """Plays a few episodes when made, and again in `passes`, so that a change in between shows too."""

    def __init__(self, env: EnvConfig, policy: Policy, filter: Filter | None, seed: int) -> None:
        self._env, self._policy, self._filter, self._seed = env, policy, filter, seed
        self.ledgers: list[pd.DataFrame] = []
        with _global_generators_seeded():
            untouched = _global_draws()
        with self._rollout(_ROWS) as rollout, _global_generators_seeded():
            self._first = _steps(rollout, episodes=_ROWS)
            self._draws_globally = _global_draws() != untouched

    def passes(self) -> bool:
        with self._rollout(0) as rollout:
            rollout.run(episodes=_ROWS)
            with _global_generators_seeded():
                if not np.array_equal(_steps(rollout, episodes=_ROWS), self._first):
                    return False
        # Played in any case: a Dask worker's own threads may draw globally too, and the ledger must not depend on that.
        with self._rollout(_ROWS) as rollout:
            alone = _steps(rollout, episodes=1, steps=_STEPS_ALONE)
        # Global draws change with an episode's neighbours, and are no less independent for that.
        return self._draws_globally or np.allclose(alone, self._first[: len(alone)], rtol=1e-3, atol=1e-3)

    @contextmanager
    def _rollout(self, first: int) -> Iterator[Rollout]:
        with opened(self._env, _ROWS) as env:
            rollout = Rollout(env, self._policy, self._filter, seed=self._seed, purpose=PHASE, first_episode=first)
            yield rollout
            self.ledgers.append(rollout.finish())


def _steps(rollout: Rollout, *, episodes: int, steps: int = UNLIMITED) -> np.ndarray:
    table = rollout.collect(episodes=episodes, steps=steps).to_frame(np.arange(_ROWS, 2 * _ROWS))
    return table.filter(regex="^(step|obs|action|reward|unsafe)").to_numpy(float)


def _global_draws() -> tuple[float, ...]:
    return random.random(), np.random.random(), torch.rand(1).item()


@contextmanager
def _global_generators_seeded() -> Iterator[None]:
    """Noise that a user's code takes from them is no dependence, and must repeat."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with reproducible(0):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
