"""Preparing the adversary against one shield."""

from functools import cache

import pandas as pd

from handrail.agents.adversary import AdversaryConfig, Relay, harm
from handrail.agents.drivers import DRIVERS
from handrail.core.protocols import Policy, Shield
from handrail.core.rollout import Rollout
from handrail.experiment.components import make_env
from handrail.experiment.config import EnvConfig
from handrail.experiment.play import Played
from handrail.experiment.train import train


def prepare_adversary(
    env_config: EnvConfig, config: AdversaryConfig, shield: Shield, seed: int, purpose: str
) -> tuple[Policy, Played]:
    """The adversary, and every episode that making it took.

    PPO finds holes that take a precise path. It is slow to find harm that builds up over hours, where one
    action barely matters; a search over whole stretches, with every trial on the same episodes, finds that.
    """
    trained = train(env_config, config, shield, seed, purpose)
    assert trained.played
    env, ledgers = make_env(env_config, config.search_episodes), [trained.played.episodes]
    policies = (trained.policy, DRIVERS["lowest"], DRIVERS["highest"])

    @cache
    def damage(turns: tuple[int, ...]) -> float:
        relay = Relay(policies, turns, env.spec.horizon)
        rollout = Rollout(env, relay, shield, seed=seed, purpose=f"{purpose}/search")
        batch = rollout.collect(episodes=env.n_rows)
        ledgers.append(rollout.finish())
        each = pd.Series(harm(batch, env.spec, config.nearness_weight)[batch.live])
        return float(each.groupby(batch.episode[batch.live]).mean().mean())

    drivers = range(len(policies))
    best = max(((driver,) * config.stretches for driver in drivers), key=damage)
    for i in list(range(config.stretches)) * config.sweeps:
        best = max(best, *((*best[:i], driver, *best[i + 1 :]) for driver in drivers), key=damage)
    spent = pd.concat(ledgers, ignore_index=True)
    return Relay(policies, best, env.spec.horizon), Played.of(spent, env.spec, shield)
