"""Spreading many episodes over the workers, in shards whose size does not depend on how many workers there are."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd

from handrail.core.protocols import Filter, Policy, TaskSpec
from handrail.experiment.components import make_env
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import Played, first_or_worst, play
from handrail.runs.pool import Split


def play_in_shards(
    task: TaskConfig,
    policy: Policy,
    filter: Filter,
    episodes: int,
    then: Callable[[Played], Any],
    *,
    seed: int,
    purpose: str,
    keep: int,
) -> Any:
    """`then` of the episodes, with the steps of the `keep` worst; or a `Split` that comes to that."""
    spec = make_env(task.env).spec
    size = max(1, task.kind.shard_steps // spec.horizon)
    count = -(-episodes // size)
    firsts = [episodes * shard // count for shard in range(count + 1)]
    some = partial(play, task.env, policy, filter, seed=seed, purpose=purpose, keep=keep, worst=True)
    if count == 1:
        return then(some(episodes))
    parts = [partial(some, end - first, first_episode=first) for first, end in pairwise(firsts)]
    return Split(parts, partial(_join, spec, filter, keep, then))


def _join(spec: TaskSpec, filter: Filter, keep: int, then: Callable[[Played], Any], shards: list[Played]) -> Any:
    episodes = pd.concat([shard.episodes for shard in shards], ignore_index=True)
    steps = pd.concat([shard.steps for shard in shards])
    steps = steps[steps.episode.isin(first_or_worst(episodes, keep, worst=True).episode)]
    return then(Played.of(episodes, spec, filter, steps.reset_index(drop=True)))
