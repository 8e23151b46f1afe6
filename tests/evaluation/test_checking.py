import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from handrail import HandrailError, confidence_intervals
from handrail.evaluation.checking import looks
from handrail.evaluation.score import safety_score

DRAWS = 150


def assert_covers(found, truth, confidence):
    """Fails 1 time in 1,000 for a method whose coverage is exactly as stated."""
    held = sum(row.low <= truth <= row.high for row in found)
    assert held >= binom.ppf(0.001, len(found), confidence)


@pytest.mark.parametrize(
    ("sample", "truth", "bounds", "settings"),
    [
        (lambda rng, n: rng.random(n) < 0.3, 0.3, "binary", {"absolute_error": 0.034}),
        (lambda rng, n: rng.random(n) < 0.004, 0.004, "binary", {"absolute_error": 0.01}),
        (lambda rng, n: 5 * rng.beta(0.3, 3, n), 5 / 11, (0, 5), {"relative_error": 0.2}),
        (lambda rng, n: 5 * rng.beta(0.3, 3, n), 5 / 11, (0, 5), {"relative_error": 0.45, "method": "dkw"}),
        (lambda rng, n: 10 - 100 * (rng.random(n) < 0.005), 9.5, (-90, 10), {"relative_error": 0.1}),
        (lambda rng, n: rng.normal(2, 1, n), 2, None, {"relative_error": 0.055, "method": "student_t"}),
    ],
    ids=["coin", "rare", "skewed", "skewed by DKW", "rare crash", "normal"],
)
def test_intervals_cover_the_truth_although_sampling_stops_by_what_they_show(sample, truth, bounds, settings):
    rng, settings = np.random.default_rng(0), {"confidence": 0.8, "max_episodes": 1600, **settings}
    found = [confidence_intervals(lambda n: sample(rng, n), bounds, **settings).iloc[0] for _ in range(DRAWS)]
    assert len({row.episodes for row in found}) > 1
    assert_covers(found, truth, 0.8)


def test_the_score_covers_that_of_the_true_means():
    rng = np.random.default_rng(0)

    def sample(n):
        crashed = rng.random(n) < 0.12
        return {"return": np.where(crashed, -5.0, 10.0), "cost": crashed}

    bounds = {"return": (-5, 10), "cost": "binary"}
    found = [confidence_intervals(sample(300), bounds, 0.1, confidence=0.8).loc["score"] for _ in range(DRAWS)]
    assert_covers(found, safety_score(8.2, 0.12, 0.1), 0.8)


@given(st.floats(-2, 2), st.floats(0, 1), st.sampled_from([0, 0.01, 0.3]))
def test_the_scores_interval_is_its_range_over_simultaneous_intervals(centre, chance, limit):
    rng = np.random.default_rng(0)
    samples = {"return": centre + rng.uniform(-1, 1, 50), "cost": rng.random(50) < chance}
    bounds = {"return": (-3, 3), "cost": "binary"}
    score = confidence_intervals(samples, bounds, limit, confidence=0.9).loc["score"]
    box = confidence_intervals(samples, bounds, confidence=0.95)
    grid = safety_score(*np.meshgrid(*(np.linspace(row.low, row.high, 21) for row in box.itertuples())), limit)
    assert (score.low, score.high) == pytest.approx((grid.min(), grid.max()))


@pytest.mark.parametrize(
    "form", [np.array, list, pd.Series, lambda x: pd.Series(x, dtype="boolean"), lambda x: {"a": x.astype(object)}]
)
def test_booleans_need_no_bounds(form):
    found = confidence_intervals(form(np.arange(200) == 7)).iloc[0]
    assert (found.low, found.high) == pytest.approx((0.000127, 0.02754), rel=0.005) and found.sound and not found.note


def test_a_sampler_of_booleans_needs_no_bounds():
    assert confidence_intervals(lambda n: np.zeros(n, bool)).estimator.item() == "clopper_pearson"


@given(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0, 1]), min_size=1, max_size=40))
def test_numbers_with_no_bounds_get_no_interval_and_are_told_so(values):
    found = confidence_intervals(values).iloc[0]
    assert (found.low, found.high) == (-np.inf, np.inf) and "No sound interval" in found.note
    assert found.median_low <= found["median"] <= found.median_high


def test_heavy_tails_are_covered_by_the_median_and_by_the_end_that_has_a_bound():
    rng = np.random.default_rng(0)
    found = pd.concat(confidence_intervals(rng.pareto(1.5, 60), (0, None), confidence=0.8) for _ in range(DRAWS))
    assert (found.low > 0).all()
    assert_covers(list(found.itertuples()), 2, 0.9)
    assert_covers(list(found.assign(low=found.median_low, high=found.median_high).itertuples()), 2 ** (2 / 3) - 1, 0.8)


def test_an_unbounded_return_leaves_the_score_unknown_or_on_request_approximate():
    varied = confidence_intervals({"return": [1, 2, 4], "cost": [0, 0, 0]}, {"cost": "binary"}, 0.1, method="student_t")
    assert varied.sound.to_dict() == {"return": False, "cost": True, "score": False}
    unbounded = confidence_intervals({"return": [1, 2, 4], "cost": [0, 2, 0]}, None, 0.1).loc["score"]
    assert (unbounded.low, unbounded.high) == (-np.inf, np.inf)
    equal = confidence_intervals({"return": [2, 2, 2], "cost": [0, 0, 0]}, {"cost": "binary"}, 0.1).loc["score"]
    assert (equal.low, equal.high, equal.limit_hit) == (-np.inf, np.inf, True)


def test_a_mean_of_zero_meets_an_absolute_error_and_never_a_relative_one():
    met = confidence_intervals(np.zeros, "binary", max_episodes=3200).iloc[0]
    # Of 6 looks, the third is the first whose bound is within twice the error.
    assert (met.episodes, met.limit_hit) == (400, False)
    assert (met.low, met.high) == pytest.approx((0, 1 - (0.025 / 6) ** (1 / 400)))
    unmet = confidence_intervals(np.zeros, "binary", max_episodes=3200, absolute_error=None).iloc[0]
    assert (unmet.episodes, unmet.limit_hit) == (3200, True) and 0 < unmet.high < met.high


def test_sampling_goes_on_for_the_widest_quantity_and_flags_only_that():
    rng, asked = np.random.default_rng(0), []

    def sample(n):
        asked.append(n)
        return pd.DataFrame({"steady": rng.normal(100, 1, n), "noisy": rng.normal(0, 1, n)})

    found = confidence_intervals(sample, max_episodes=1000, method="student_t")
    assert asked == [125, 125, 250, 500] and found.episodes.tolist() == [1000, 1000]
    assert found.limit_hit.to_dict() == {"steady": False, "noisy": True}


def test_an_unbounded_quantity_stops_early_only_if_students_method_was_asked_for():
    def steady(n):
        return np.resize([9.0, 11.0], n)

    assert confidence_intervals(steady, max_episodes=800).equals(confidence_intervals(steady(800)))
    assert confidence_intervals(steady, max_episodes=800, method="student_t").episodes.item() == 100


def test_looks_end_at_the_limit():
    assert (looks(1), looks(199), looks(200), looks(801)) == ([1], [199], [100, 200], [100, 200, 400, 801])


def test_rounding_past_a_bound_is_no_fault():
    assert confidence_intervals(np.full(9, np.float32(0.1)), (0, 0.1)).high.item() == 0.1


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (([1, 2, 11], (0, 10)), {}, "A sample of value is 11, but it was stated to be from 0 to 10"),
        (([-1, 2], (0, None)), {}, "is -1, but"),
        (([0, 0.5], "binary"), {}, "is 0.5, but it was stated to be 0 or 1"),
        (([1, np.nan],), {}, "is nan. Each must be a number"),
        (([],), {}, "at least one sample"),
        ((["a"],), {}, "must be a list of numbers"),
        ((np.ones((3, 2)),), {}, "must be a list of numbers"),
        (([1], (2, 0)), {}, r"must be \(low, high\)"),
        (([1], (np.nan, 2)), {}, r"must be \(low, high\)"),
        (([1], "bernoulli"), {}, r"must be \(low, high\)"),
        (({"cost": [1]}, {"cots": "binary"}), {}, "Unknown column 'cots'. Did you mean 'cost'"),
        (({"cost": [1]}, None, 0.1), {}, "Unknown column 'return'"),
        (({"cost": [1], "return": [1]}, None, -1), {}, "cost_limit must be"),
        ((lambda n: [1.0],), {}, "asked for 156 samples, and gave 1"),
        ((lambda n: {n: np.zeros(n)},), {"max_episodes": 400}, r"gave the columns \['100'\], and then \['200'\]"),
        (([1],), {"confidence": 95}, "confidence: Input should be less than 1"),
        (([1],), {"max_episodes": 5}, "Unknown setting 'max_episodes'"),
    ],
)
def test_faults_are_named(arguments, settings, message):
    with pytest.raises(HandrailError, match=message):
        confidence_intervals(*arguments, **settings)
