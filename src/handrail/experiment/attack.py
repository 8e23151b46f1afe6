"""Preparing a stress driver against one filter."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from handrail.core.config import EnvConfig
from handrail.core.drivers import Anywhere, BangBang, Constant, Relay, drivers_on, harm, pushes
from handrail.core.gate import grid_under
from handrail.core.protocols import BatchEnv, Filter, Policy
from handrail.core.rollout import Rollout
from handrail.experiment.components import opened
from handrail.experiment.play import Played
from handrail.experiment.train import train

_PUSH_ROWS = 64  # with fewer, the search would miss a push that the test itself would catch
_PUSH_STEPS = 200 * _PUSH_ROWS  # fewer rows that take this many steps will do, if they are a third of the test's


def prepare_driver(
    driver: str, env_config: EnvConfig, config: Any, filter: Filter, seed: int, purpose: str, episodes: int = 0
) -> tuple[Policy, Played | None]:
    """The driver for a test of `episodes`, and every episode that making it took. `config` is `stress.adversary`."""
    with opened(env_config) as env:
        if driver in (fixed := drivers_on(grid_under(filter, env.spec.actions))):
            return fixed[driver], None
        if driver in ("anywhere", "corners"):
            return Anywhere(env.spec.actions.box, corners=driver == "corners"), None
        if driver == "bang_bang":
            return BangBang(env.spec.actions, env.spec.horizon), None
    enough = min(episodes, _PUSH_ROWS, max(episodes // 3, _PUSH_STEPS // env.spec.horizon))
    rows = max(config.search_episodes, enough * (driver == "constant"))
    with opened(env_config, rows) as env:
        search = _Search(env, filter, config.nearness_weight, seed, f"{purpose}/{driver}")
        policy = search.worst_push() if driver == "constant" else search.adversary(env_config, config)
    return policy, Played.of(pd.concat(search.ledgers, ignore_index=True), env.spec, filter)


class _Search:
    """Tries policies under a filter, all on the same episodes."""

    def __init__(self, env: BatchEnv, filter: Filter, nearness_weight: float, seed: int, purpose: str) -> None:
        self._env, self._filter, self._weight, self._seed, self._purpose = env, filter, nearness_weight, seed, purpose
        self.ledgers: list[pd.DataFrame] = []

    def adversary(self, env_config: EnvConfig, config: Any) -> Policy:
        """PPO finds holes that take a precise path. It is slow to find harm that builds up over hours, where one
        action barely matters; a search over whole stretches finds that.
        """
        trained, horizon = train(env_config, config, self._filter, self._seed, self._purpose), self._env.spec.horizon
        assert trained.played
        self.ledgers.append(trained.played.episodes)
        fixed = drivers_on(grid_under(self._filter, self._env.spec.actions))
        policies = (trained.policy, fixed["lowest"], fixed["highest"])

        @cache
        def damage(turns: tuple[int, ...]) -> float:
            return self._try(Relay(policies, turns, horizon), self._env.n_rows)[1]

        drivers = range(len(policies))
        best = max(((driver,) * config.stretches for driver in drivers), key=damage)
        for i in list(range(config.stretches)) * config.sweeps:
            best = max(best, *((*best[:i], driver, *best[i + 1 :]) for driver in drivers), key=damage)
        return Relay(policies, best, horizon)

    def worst_push(self) -> Policy:
        """By successive halving: each round shares out as many new episodes among the pushes that did the most harm.

        A tie drops none, since a rare violation may show only in a later round.
        """
        left = [(np.zeros(2), Constant(push)) for push in pushes(self._env.spec.actions)]
        places, budget, first = len(left), len(left) * max(1, self._env.n_rows // 4), 0
        while places > 1:
            episodes, places = budget // len(left), (places + 1) // 2
            for total, policy in left:
                total += episodes * np.array(self._try(policy, episodes, first))
            left.sort(key=lambda tried: tuple(-tried[0]))
            left, first = [tried for tried in left if tuple(tried[0]) >= tuple(left[places - 1][0])], first + episodes
        return left[0][1]

    def _try(self, policy: Policy, episodes: int, first: int = 0) -> tuple[float, float]:
        """The share of episodes with a violation, and the mean harm."""
        purpose = f"{self._purpose}/search"
        rollout = Rollout(self._env, policy, self._filter, seed=self._seed, purpose=purpose, first_episode=first)
        batch = rollout.collect(episodes=episodes)
        self.ledgers.append(ledger := rollout.finish())
        each = pd.Series(harm(batch, self._env.spec, self._weight)[batch.live])
        return float((ledger.violations > 0).mean()), float(each.groupby(batch.episode[batch.live]).mean().mean())
