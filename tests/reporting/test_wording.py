from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.reporting.wording import at_most, name, number, remarked, rounded, seed_list, spread


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (1083000.0, "1,083,000"), (99.756, "99.76"), (99.999, ">99.99"), (100, "100"), (2.77e-6, "0.00000277")],
)
def test_numbers(value, text):
    assert number(value) == text


@given(st.floats(1e-12, 100, exclude_max=True))
def test_rounding_never_shows_a_perfect_score(percent):
    assert number(percent).startswith(">") or 0 < float(number(percent)) < 100


@given(st.floats(1e-12, 1, exclude_max=True) | st.floats(0.999, 1, exclude_max=True))
def test_rounding_never_shows_a_share_as_none_or_all(share):
    assert number(share).startswith(">") or 0 < float(number(share)) < 1


@given(st.floats(1e-12, 100 - 1e-9) | st.floats(99.9, 100 - 1e-9), st.integers(0, 4))
def test_ends_round_outwards_and_never_to_none_or_all(percent, decimals):
    low, near, high = (float(rounded(percent, decimals, way)) for way in (ROUND_FLOOR, ROUND_HALF_UP, ROUND_CEILING))
    assert 0 < low <= near <= high < 100 and low <= percent * (1 + 1e-14) and high >= percent * (1 - 1e-14)


def test_a_bound_is_the_highest_of_the_seeds_rounded_up():
    assert at_most(pd.Series([0.001, 0.003591])) == "at most 0.36%" and at_most(pd.Series(dtype=float)) == ""
    assert remarked("2 (1 to 3)", "", "more") == "2 (1 to 3; more)" and remarked("", "more") == ""


def test_several_seeds_show_their_mean_range_and_median():
    assert spread(pd.Series([0, 0, 0, 0, 1])) == "0.2 (0 to 1; median 0)"
    assert spread(pd.Series([0, 1])) == "0.5 (0 to 1)"
    assert spread(pd.Series([8, 8]), "%") == "8%"
    assert spread(pd.Series([float("nan")])) == ""


def test_seeds_are_listed_as_ranges():
    assert seed_list([7, 0, 2, 1, 1, 9, 10]) == "0-2, 7, 9-10"


def test_method_names():
    assert [name(method) for method in ("ppo_st", "ppo_offline", "a_b")] == ["PPO + filter", "PPO, offline", "A b"]
