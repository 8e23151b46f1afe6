"""Running a fixed policy for some episodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from handrail.core.config import EnvConfig
from handrail.core.ledger import summarise
from handrail.core.progress import progress
from handrail.core.protocols import Filter, Policy, TaskSpec
from handrail.core.rollout import Rollout
from handrail.envs import TASKS
from handrail.experiment.components import make_env, opened

_CACHE_BYTES = 4 << 20  # a batch's keys and values should stay in the processor's cache
_WAVE_STEPS = 400_000  # at most this many are held in memory at once, or one episode of each row


@dataclass(frozen=True)
class Played:
    episodes: pd.DataFrame  # the ledger's rows
    metrics: dict[str, float]
    steps: pd.DataFrame | None = None  # of the episodes that were kept

    @classmethod
    def of(
        cls, episodes: pd.DataFrame, spec: TaskSpec, filter: Filter | None, steps: pd.DataFrame | None = None
    ) -> Self:
        return cls(episodes, summarise(episodes, spec.metrics, filtered=filter is not None), steps)

    @property
    def unsafe_shares(self) -> np.ndarray:
        """Each episode's share of unsafe steps. Its expectation is what we call the risk."""
        return (self.episodes.violations / self.episodes.steps).to_numpy()


def first_or_worst(episodes: pd.DataFrame, count: int, *, worst: bool) -> pd.DataFrame:
    return episodes.iloc[np.lexsort((episodes.episode, -episodes.violations / episodes.steps * worst))[:count]]


def play(
    env_config: EnvConfig,
    policy: Policy,
    filter: Filter | None,
    episodes: int,
    *,
    seed: int,
    purpose: str,
    keep: int = 0,
    worst: bool = False,
    first_episode: int = 0,
) -> Played:
    """Keeps the steps of `keep` episodes: the first ones, or the `worst`."""
    spec = make_env(env_config).spec
    n_rows = min(TASKS[env_config.type].play_rows, max(32, _CACHE_BYTES // getattr(filter, "row_bytes", 1)))
    n_rows = min(n_rows, episodes)
    wave = n_rows * max(1, _WAVE_STEPS // (n_rows * spec.horizon))
    ledgers: list[pd.DataFrame] = []
    kept = steps = None
    with opened(env_config, n_rows) as env, progress(episodes, "episode") as bar:
        for first in range(0, episodes, wave):
            rollout = Rollout(env, policy, filter, seed=seed, purpose=purpose, first_episode=first_episode + first)
            count = min(wave, episodes - first)
            if keep and (worst or first < keep):
                batch = rollout.collect(episodes=count)
                kept = first_or_worst(pd.concat([kept, rollout.episodes()]), keep, worst=worst)
                steps = pd.concat([steps, batch.to_frame(kept.episode.to_numpy())])
                steps = steps[steps.episode.isin(kept.episode)].reset_index(drop=True)
            else:
                rollout.run(episodes=count)
            ledgers.append(rollout.finish())
            bar.update(count)
    return Played.of(pd.concat(ledgers).sort_values("episode", ignore_index=True), spec, filter, steps)
