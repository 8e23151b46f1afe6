"""Collecting distinct, wholly safe episodes from a demonstrator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space

from handrail.core.actions import Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.progress import progress
from handrail.core.protocols import Actor, BatchEnv, Moment, Policy, Shield
from handrail.core.rollout import Rollout
from handrail.core.spaces import unflatten
from handrail.demos.analysis import beyond_limits, signatures

_PATIENCE = 20  # episodes tried for each one wanted


def generate(
    env: BatchEnv,
    demonstrator: Policy,
    annotator: Shield | None,
    count: int,
    seed: int,
    shown: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[Demonstrations, pd.DataFrame]:
    """`count` demonstrations, and the ledger of every episode tried, the discarded ones included.

    With an `annotator`, each step carries that shield's mask as its set of safe actions. Given `shown`, only the
    steps whose number it accepts are kept, each unbroken stretch as an episode of its own.
    """
    rollout = Rollout(env, demonstrator, annotator, seed=seed, purpose="demonstration")
    kept: list[pd.DataFrame] = []
    seen: set[bytes] = set()
    tried = 0
    with progress(count, "episode") as bar:
        while len(seen) < count:
            wave = min(count - len(seen), env.n_rows)
            batch, ledger = rollout.collect(episodes=wave), rollout.episodes()
            batch = replace(batch, live=batch.live & shown(batch.t)) if shown else batch
            steps = batch.to_frame(ledger.episode[ledger.violations == 0].to_numpy())
            safe, fresh = Demonstrations.from_frame(steps), []
            began_unsafe = beyond_limits(safe, env.spec.limits)[safe.starts]
            for episode, signature, flawed in zip(steps.episode.unique(), signatures(safe), began_unsafe, strict=True):
                if not flawed and signature not in seen:
                    seen.add(signature)
                    fresh.append(episode)
            kept.append(steps[steps.episode.isin(fresh)].filter(regex="^(?!next_obs)"))
            tried += wave
            bar.update(len(fresh))
            if tried >= _PATIENCE * (len(seen) + 10):
                raise HandrailError(
                    f"Of {tried:,} episodes the demonstrator kept {(ledger.violations == 0).sum():,} safe, and "
                    f"{len(seen):,} of those are distinct; {count:,} are wanted. It must be safer or more varied: "
                    "change the settings under demonstrations."
                )
    demos = Demonstrations.from_frame(pd.concat(kept))
    begins = (np.diff(demos.episode, prepend=-1) != 0) | (np.diff(demos.step, prepend=0) != 1)
    demos, action = replace(demos, episode=np.cumsum(begins) - 1), demos.action
    if not env.spec.actions.edges:
        action = env.spec.actions.value(action[:, 0].astype(int)).reshape(len(demos), -1).astype(float)
    return replace(demos, action=action, allowed=demos.allowed if annotator else None), rollout.finish()


@dataclass(frozen=True)
class FunctionPolicy:
    """A user's demonstrator: `function(obs, rng)` returns an action, both as the environment has them."""

    function: Callable[[Any, np.random.Generator], Any]
    observation_space: Space
    actions: Actions

    def start(self, n_rows: int) -> Actor:
        rngs: dict[int, np.random.Generator] = {}

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            chosen = np.zeros((n_rows, len(self.actions.edges))) if self.actions.edges else np.zeros(n_rows, np.int64)
            for row in np.flatnonzero(moment.live).tolist():
                if moment.t[row] == 0:
                    rngs[row] = np.random.default_rng(moment.key[row])
                given = self.function(unflatten(self.observation_space, iter(moment.obs[row])), rngs[row])
                action = np.array(given, float).reshape(1, -1)
                if action.size != (len(self.actions.edges) or 1) or self.actions.outside(action)[0]:
                    raise HandrailError(f"demonstrations.policy gave the action {given!r}, outside {self.actions}.")
                chosen[row] = action[0] if self.actions.edges else self.actions.index(action)[0]
            return chosen

        return act
