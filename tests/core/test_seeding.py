import numpy as np
from scipy import stats

from handrail.core.seeding import normals, sample_allowed, stream_key, subkeys
from handrail.core.vector_math import exp32


def keys(n):
    return subkeys(stream_key(0, "test"), np.arange(n))


def test_normals_are_standard_and_independent():
    draws = normals(keys(20_000), 5)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(5)).max() < 0.03


def test_a_million_draws_follow_the_masked_softmax():
    n = 1_000_000
    logits, allowed = np.tile(np.log([1, 50, 2, 7.0]), (n, 1)), np.tile([True, False, True, True], (n, 1))
    counts = np.bincount(sample_allowed(logits, allowed, keys(n), np.zeros(n, int)))
    assert counts[1] == 0
    assert np.allclose(counts / n, [0.1, 0, 0.2, 0.7], atol=0.002)


def test_extreme_logits_over_many_actions_still_give_an_allowed_one():
    rng = np.random.default_rng(0)
    logits, allowed = rng.normal(size=(100, 2000)) * 1e30, rng.random((100, 2000)) < 0.01
    assert allowed[np.arange(100), sample_allowed(logits, allowed, keys(100), np.zeros(100, int))].all()


def test_the_vectorised_exponential_is_accurate():
    x = np.linspace(-59, 59, 2001, dtype=np.float32)
    assert np.allclose([exp32(value) for value in x], np.exp(x.astype(float)), rtol=3e-7, atol=0)
