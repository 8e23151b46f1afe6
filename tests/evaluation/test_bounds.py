import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.evaluation.bounds import episodes_needed, learn_then_test, p_value, upper_bound

REPEATS = 400


def test_no_violation_gives_a_bound_a_little_above_the_exact_binomial_one():
    exact = 1 - 0.05 ** (1 / 1000)
    assert exact < upper_bound(np.zeros(1000), 0.95) < 1.25 * exact


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=50))
def test_the_bound_is_above_the_mean_and_grows_with_confidence(values):
    values = np.array(values)
    assert values.mean() <= upper_bound(values, 0.9) <= upper_bound(values, 0.99) <= 1


@pytest.mark.parametrize(
    ("draw", "mean"),
    [(lambda rng: rng.random(200) < 0.02, 0.02), (lambda rng: rng.beta(0.2, 1.8, 200), 0.1)],
    ids=["all or nothing", "skewed"],
)
def test_the_bound_covers_a_known_mean(draw, mean):
    rng = np.random.default_rng(0)
    assert np.mean([upper_bound(draw(rng) * 1.0, 0.9) < mean for _ in range(REPEATS)]) <= 0.1


def test_learn_then_test_rarely_picks_a_threshold_whose_true_risk_is_too_high():
    """Risks are not monotone, and several candidates are only just too risky, for one of two drivers."""
    rng, risks = np.random.default_rng(0), np.array([0.3, 0.101, 0.101, 0.101, 0.101, 0.03, 0.101])
    picks = []
    for _ in range(REPEATS):
        samples = [[(rng.random(400) < risk) * 1.0, np.zeros(400)] for risk in risks]
        picks += risks[learn_then_test(samples, risk=0.1, confidence=0.9)][:1].tolist()
    assert np.sum(np.array(picks) > 0.1) <= 0.1 * REPEATS
    assert len(picks) > 0.9 * REPEATS  # refusing to answer would also never be wrong


@pytest.mark.parametrize(("risk", "level"), [(0.01, 0.005), (0.2, 0.05), (1e-4, 0.01)])
def test_episodes_needed_are_enough_and_not_far_too_many(risk, level):
    n = episodes_needed(risk, level)
    assert p_value(np.zeros(n), risk) <= level < p_value(np.zeros(int(0.9 * n)), risk)
