import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydsmc import statistics as pydsmc
from scipy.stats import binom

from handrail.evaluation.intervals import Support, interval, median

BINARY, UNIT = Support.of_count(1), Support(0, 1)
RNG = np.random.default_rng(0)
SKEWED = -3 + 10 * RNG.beta(0.5, 4, 400)


def theirs(method, values):
    for value in values:
        method.add_sample(value)
    return method.get_interval()[1]


@pytest.mark.parametrize("miss", [0.05, 0.001])
@pytest.mark.parametrize("ones", [0, 1, 37, 199, 200])
def test_clopper_pearson_agrees_with_pydsmc(ones, miss):
    values = (np.arange(200) < ones) * 1.0
    expected = theirs(pydsmc.ClopperPearsonIntervalMethod(kappa=miss, binomial=True), values)
    assert interval(values, BINARY, miss)[1:3] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("values", [SKEWED, SKEWED[:7], SKEWED.round(), np.full(50, 7.0)])
def test_dkw_agrees_with_pydsmc(values):
    expected = theirs(pydsmc.DKWMethod(kappa=0.05, bounds=(-3, 7)), values)
    assert interval(values, Support(-3, 7), 0.05, "dkw")[1:3] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("n", [30, 400])
def test_student_t_agrees_with_pydsmc_but_for_bessels_correction(n):
    low, high = theirs(pydsmc.StudentsTMethod(kappa=0.05), SKEWED[:n])
    found = interval(SKEWED[:n], Support(), 0.05, "student_t")
    assert (found.estimator, found.sound) == ("student_t", False)
    assert (found.low + found.high) / 2 == pytest.approx((low + high) / 2)
    assert found.high - found.low == pytest.approx((high - low) * np.sqrt(n / (n - 1)))


def test_betting_is_narrower_than_pydsmcs_sound_methods_on_skewed_values():
    found = interval(SKEWED, Support(-3, 7), 0.05)
    for method in (pydsmc.DKWMethod, pydsmc.HoeffdingMethod):
        low, high = theirs(method(epsilon=None, bounds=(-3, 7)), SKEWED)
        assert found.high - found.low < high - low


@pytest.mark.parametrize("chance", [0, 0.0005, 0.01, 0.3, 0.5, 1])
@pytest.mark.parametrize(("support", "method"), [(BINARY, "betting"), (UNIT, "betting"), (UNIT, "dkw")])
def test_the_exact_coverage_of_a_coin_is_at_least_the_stated_rate(support, method, chance):
    n = 60
    found = [interval((np.arange(n) < ones) * 1.0, support, 0.1, method) for ones in range(n + 1)]
    assert binom.pmf(range(n + 1), n, chance) @ [one.low <= chance <= one.high for one in found] >= 0.9


def test_no_violation_gives_an_upper_bound():
    zeros = np.zeros(1100)
    assert interval(zeros, BINARY, 0.05)[:3] == pytest.approx((0, 0, 1 - 0.025 ** (1 / 1100)))
    for method in ("betting", "dkw", "student_t"):
        found = interval(zeros, Support.of_count(361), 0.05, method)
        # A policy that is unsafe throughout one episode in 400 gives these samples more often than 1 time in 20.
        assert found.low == 0 and found.high > 361 / 400 and found.sound


def test_equal_samples_of_an_unbounded_quantity_give_only_what_is_known():
    equal = np.array([0.1 + 0.2, 0.3] * 600)  # but for rounding
    assert interval(equal, Support(), 0.05)[1:4] == (-np.inf, np.inf, "bounds_only")
    assert interval(np.zeros(9), Support.of_count(None), 0.05)[1:3] == (0, np.inf)
    assert interval(np.ones(5), Support(1, 1), 0.05)[1:3] == (1, 1)


@pytest.mark.parametrize("method", ["betting", "dkw"])
def test_one_bound_gives_the_end_that_rests_on_it_whatever_the_other_is(method):
    both = interval(SKEWED, Support(-3, 1000), 0.05, method), interval(SKEWED, Support(-1000, 7), 0.05, method)
    assert interval(SKEWED, Support(low=-3), 0.05, method)[1:3] == pytest.approx((both[0].low, np.inf), abs=1e-6)
    assert interval(SKEWED, Support(high=7), 0.05, method)[1:3] == pytest.approx((-np.inf, both[1].high), abs=1e-6)


def test_the_medians_interval_is_that_of_the_sign_test():
    assert median(np.arange(100.0, 0, -1), Support(), 0.05) == (50.5, 40, 61)
    assert median(np.arange(6.0), Support(), 0.05)[1:] == (0, 5)
    assert median(np.arange(5.0), Support(low=-1), 0.05)[1:] == (-1, np.inf)  # five fall on one side 1 time in 16


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.sampled_from(["betting", "dkw"]))
def test_an_interval_holds_the_mean_widens_with_confidence_and_follows_its_units(values, method):
    values = np.array(values)
    narrow, wide = (interval(values, UNIT, miss, method) for miss in (0.2, 0.01))
    assert (np.diff([0, wide.low, narrow.low, narrow.mean, narrow.high, wide.high, 1]) >= -1e-9).all()
    assert narrow.low < narrow.high
    mirrored = interval(5 - 8 * values, Support(-3, 5), 0.2, method)
    assert (mirrored.high, mirrored.low) == pytest.approx((5 - 8 * narrow.low, 5 - 8 * narrow.high), abs=1e-6)
