import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import noisy_logs

from handrail.core.actions import Actions
from handrail.core.errors import HandrailError
from handrail.core.spaces import Observations
from handrail.learning.advantages import discounted_sums, gae
from handrail.learning.features import FeatureConfig, Features, LidarConfig
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import NeuralPolicy, PolicyConfig
from handrail.learning.terms import fast_masked_terms

OBSERVATIONS = Observations((0, 3), (0, 0))


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(("terminated", "expected"), [(True, [1.25, 1.0, 0.0]), (False, [1.375, 1.5, 2.0])])
def test_three_step_advantages_by_hand(terminated, expected):
    reward, value, next_value = column(1.0, 1.5, 3.0), column(1.0, 2.0, 3.0), column(2.0, 3.0, 4.0)
    ends = column(False, False, terminated), column(False, False, True)
    assert gae(reward, value, next_value, *ends, gamma=0.5, lam=0.5)[:, 0].tolist() == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.floats(-9, 9), st.booleans()), min_size=1, max_size=12), st.floats(0, 1))
def test_discounted_sums_match_their_definition(steps, gamma):
    reward, ended = (column(*values) for values in zip(*steps, strict=True))
    for t, found in enumerate(discounted_sums(reward, ended, gamma)[:, 0]):
        end = next((k for k in range(t, len(steps)) if ended[k, 0]), len(steps) - 1)
        assert found == pytest.approx(sum(gamma ** (k - t) * reward[k, 0] for k in range(t, end + 1)), abs=1e-9)


def test_features_by_hand_and_afresh_after_a_reset():
    features = Features(FeatureConfig(traces=(2,), clock=True), OBSERVATIONS, horizon=10, n_rows=1)
    obs = np.float32([[[4, 0]], [[8, 2]], [[1, 1]]])
    found = features.advance(obs, column(0, 1, 0), column(-1, 3, -1))[:, 0]
    assert np.allclose(found, [[4, 4, 0, 0, 1, 0, 0], [8, 6, 1.5, 0.1, 0, 0, 1], [1, 1, 0, 0, 0, 1, 0]])
    assert np.allclose(features.following(found[:1], obs[1], np.array([0]), np.array([3])), found[1])


def test_a_lidar_is_summarised_by_hand():
    lidar = {"rays": 4, "sectors": 2}
    features = Features(FeatureConfig(lidar=lidar), Observations((0,) * 9, (0,) * 9), horizon=10, n_rows=1)
    obs = np.float32([[[7, 0.3, 0.4, 0, 0, 0, 0, 0, 0]]])
    found = features.advance(obs, column(0), column(-1))[0]
    assert np.allclose(found, [7, 0.4, 0, 0.4, 0.6, 0.8, 0, 0, 0, 0, 0], atol=1e-3) and features.n_numbers == 11
    assert np.array_equal(features.following(found, obs[0], np.array([0]), np.array([0])), found)
    with pytest.raises(HandrailError, match="reads 12 rays, but the observation has 9"):
        Features(FeatureConfig(lidar=lidar | {"rings": 3}), Observations((0,) * 9, (0,) * 9), 10, 1)


@given(st.integers(0, 2**16), st.integers(0, 7))
def test_a_turn_by_whole_sectors_turns_a_lidars_summary(seed, turn):
    rays, lidar = np.random.default_rng(seed).random(32), LidarConfig(rays=32, sectors=8)
    before, after = lidar.summarise(rays), lidar.summarise(np.roll(rays, 4 * turn))
    assert np.allclose(after[:9], [*np.roll(before[:8], turn), rays.max()])
    assert complex(*after[9:]) == pytest.approx(complex(*before[9:]) * np.exp(2j * np.pi * turn / 8), abs=1e-4)


def test_the_normalizer_uses_all_that_it_has_seen():
    values, normalizer = torch.tensor([[1.0, 7], [2, 7], [6, 7], [11, 7]]), Normalizer(2, 1)
    normalizer.observe(values[:1].numpy())
    normalizer.observe(values[1:].numpy())
    standard = normalizer(values)
    assert standard[:, 0].mean() == pytest.approx(0, abs=1e-6) and standard[:, 0].std(correction=0) == pytest.approx(1)
    assert (standard[:, 1] == 7).all()


def test_masked_terms_by_hand():
    logits, allowed = np.log(np.float32([[0.2, 0.6, 0.2]])), np.array([[True, False, True]])
    found = fast_masked_terms(logits, allowed, np.array([2]))[0][:, 0]
    assert found == pytest.approx([np.log(0.5), np.log(2), -np.log(0.4)])


def test_a_saved_policy_predicts_the_same(tmp_path):
    torch.manual_seed(0)
    policy, logs = (
        NeuralPolicy(PolicyConfig(traces=(3,), clock=True), OBSERVATIONS, Actions(4), 30),
        noisy_logs([30, 9]),
    )
    policy.save(tmp_path)
    assert len(set(policy.predict(logs))) > 1
    assert np.array_equal(NeuralPolicy.load(tmp_path).predict(logs), policy.predict(logs))
