import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.core.methods import Method

AGENTS, FILTERS = ("ppo", "ppo_lag", "spice", "spice_csc", "sb3_ppo"), ("st", "filtered", "count_table", "table")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("ppo_lag", Method("ppo_lag")),
        ("sb3_ppo_st", Method("sb3_ppo", "st")),
        ("ppo_offline", Method("ppo", offline=True)),
        ("ppo_warm_filtered", Method("ppo", "filtered", warm=True)),
        ("uniform_count_table", Method("uniform", "count_table")),
    ],
)
def test_a_name_is_read_into_its_parts(name, method):
    assert Method.parse(name, AGENTS, FILTERS) == method


def test_a_known_agent_keeps_an_ending_that_is_also_a_filters_name():
    assert Method.parse("spice_csc", ["spice_csc"], ["csc"]) == Method("spice_csc")
    assert Method.parse("ppo_csc", ["spice_csc", "ppo"], ["csc"]) == Method("ppo", "csc")


@given(st.builds(Method, st.sampled_from(AGENTS), st.sampled_from([None, *FILTERS]), st.booleans(), st.just(False)))
def test_a_method_is_read_back_from_its_name(method):
    assert Method.parse(method.name, AGENTS, FILTERS) == method
