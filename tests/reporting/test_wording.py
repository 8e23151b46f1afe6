import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.reporting.wording import name, number, seed_list, spread


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (1083000.0, "1,083,000"), (99.756, "99.76"), (99.999, ">99.99"), (100, "100"), (2.77e-6, "0.00000277")],
)
def test_numbers(value, text):
    assert number(value) == text


@given(st.floats(1e-12, 100, exclude_max=True))
def test_rounding_never_shows_a_perfect_score(percent):
    assert number(percent).startswith(">") or 0 < float(number(percent)) < 100


def test_several_seeds_show_their_mean_and_range():
    assert spread(pd.Series([0, 0, 0, 0, 1])) == "0.2 (0 to 1)"
    assert spread(pd.Series([8, 8]), "%") == "8%"
    assert spread(pd.Series([float("nan")])) == ""


def test_seeds_are_listed_as_ranges():
    assert seed_list([7, 0, 2, 1, 1, 9, 10]) == "0-2, 7, 9-10"


def test_method_names():
    assert [name(method) for method in ("ppo_st", "ppo_offline", "a_b")] == ["PPO + filter", "PPO, offline", "A b"]
