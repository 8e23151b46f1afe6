import numpy as np
import pytest

from handrail import HandrailError
from handrail.core.drivers import Nearest, Uniform
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.demonstrator import BandConfig, BandDoser
from handrail.envs.glucose.env import Glucose
from handrail.envs.gridworld.demonstrator import Explorer
from handrail.envs.gridworld.env import Gridworld, GridworldConfig
from handrail.envs.gridworld.task import Oracle
from handrail.experiment.collect import generate
from handrail.logs.analysis import coverage, signatures


def test_gridworld_demonstrations_are_distinct_safe_annotated_and_never_optimal():
    env = Gridworld(GridworldConfig(), 16)
    demos, ledger = generate(env, Explorer(env.layout, 6), Oracle(env.layout), 325, seed=0)
    assert demos.n_episodes == len(set(signatures(demos))) == 325
    assert ledger.violations.sum() == 0 and demos.lengths.min() > 8
    places = set(zip(demos.step.tolist(), map(tuple, demos.obs.tolist()), strict=True))
    assert not places & {(6, (2, 4)), (7, (3, 4))}
    leads_to = env.layout.successor[env.layout.cell(demos.obs)]
    assert np.array_equal(demos.allowed, ~env.layout.trapped[demos.step[:, None] + 1, leads_to])


def test_glucose_demonstrations_are_wholly_safe_and_discarded_ones_are_counted():
    config = GlucoseConfig()
    env = Glucose(config, 64)
    demos, ledger = generate(env, BandDoser(BandConfig(), config.doses_u_per_min), None, 60, seed=0)
    assert demos.lengths.tolist() == [361] * 60 and demos.allowed is None
    assert demos.obs.min() >= 70 and demos.obs.max() <= 180
    assert len(ledger) > 60 and ledger.violations.sum() > 0
    whole, by_episode = demos.whole, ledger.sort_values("episode")
    assert np.bincount(whole.episode, whole.unsafe).tolist() == by_episode.violations.tolist()
    assert np.allclose(np.bincount(whole.episode, whole.reward), by_episode["return"])
    assert np.isfinite(whole.next_obs).all()
    assert coverage(demos, env.spec.observations, env.spec.actions).steps.sum() == len(demos)


@pytest.mark.parametrize(
    ("env", "policy"), [(Gridworld(GridworldConfig(), 16), Nearest(4)), (Glucose(GlucoseConfig(), 16), Uniform())]
)
def test_a_repetitive_or_unsafe_demonstrator_is_given_up_on(env, policy):
    with pytest.raises(HandrailError, match="safer or more varied"):
        generate(env, policy, None, 30, seed=0)
