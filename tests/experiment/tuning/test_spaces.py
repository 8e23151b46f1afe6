import pytest

from handrail.core.errors import HandrailError
from handrail.experiment.config import TaskConfig
from handrail.experiment.tuning.config import check_space


def task(**sections):
    return TaskConfig.parse({"env": {"type": "gridworld"}, **sections}, "maze")


def test_every_method_has_a_space_that_its_agent_accepts():
    config = task()
    for method in (
        name for name in config.known_methods if config.method(name).filter in (None, "st") and "controller" not in name
    ):
        assert len(config.spaces[method]) >= 3
        check_space(config.spaces[method], config.untuned(method), method)


def test_a_task_changes_adds_and_drops_ranges_for_an_agent_or_one_method():
    ppo = {"gamma": None, "policy": {"hidden": {"choices": [[8], [8, 8]]}}, "epochs": {"low": 1, "high": 4}}
    spaces = task(tuning={"spaces": {"ppo": ppo, "ppo_st": {"policy.hidden": None}}}).spaces
    assert list(spaces["ppo"]) == ["critic_learning_rate", "epochs", "learning_rate", "policy.hidden"]
    assert spaces["ppo_offline"] == spaces["ppo"]
    assert list(spaces["ppo_st"]) == ["critic_learning_rate", "epochs", "learning_rate"]
    assert spaces["cpo"] == task().spaces["cpo"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"gama": {"low": 0.5, "high": 0.9}}, "tuning.spaces.ppo: Unknown setting 'gama'. Did you mean 'gamma'"),
        ({"gamma": {"lo": 0.5, "hi": 0.9}}, "tuning.spaces.ppo.gamma: Unknown setting 'lo'"),
        ({"gamma": {"low": 0.5, "high": 1.5}}, "tuning.spaces.ppo.gamma: .* less than or equal to 1"),
        ({"gamma": {"low": 0.9, "high": 0.5}}, "tuning.spaces.ppo.gamma: .* low the smaller"),
        ({"gamma": {"low": 0.9}}, "tuning.spaces.ppo.gamma: Set both"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "tuning.spaces.ppo.gamma: A log scale"),
        ({"gamma": {"low": 0, "high": 1, "choices": [1]}}, "tuning.spaces.ppo.gamma: Set low and high, or"),
        ({"gamma": {"choices": []}}, "tuning.spaces.ppo.gamma.choices"),
        ({"gamma": [0.9, 0.99]}, "tuning.spaces.ppo.gamma: "),
        ({"gamma.low": {"choices": [1]}}, "tuning.spaces.ppo.gamma: "),
        ({"epochs": {"low": 1.5, "high": 4}}, "tuning.spaces.ppo.epochs: .*integer"),
        ({"anneal": {"low": 0, "high": 1}}, "tuning.spaces.ppo.anneal: .* give it choices"),
        ({"policy": {"activation": {"choices": ["relu", "sine"]}}}, "tuning.spaces.ppo.policy.activation: .*'sine'"),
        ({"steps": {"low": 10, "high": 20}}, "tuning.spaces.ppo.steps: .* one budget"),
        ({"lam": {"same_as": "clip"}}, "tuning.spaces.ppo.lam: same_as must name"),
    ],
)
def test_a_bad_range_is_named(space, message):
    with pytest.raises(HandrailError, match=message):
        task(tuning={"spaces": {"ppo": space}})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"tuning": {"spaces": {"pop": {}}}}, "tuning.spaces: Unknown method 'pop'"),
        ({"tuning": {"methods": ["pop"]}}, "tuning.methods: Unknown method 'pop'"),
        ({"tuning": {"trials": None}}, "maze.tuning: A study must end"),
        ({"tuning": {"scores": 5}}, "maze.tuning: final_scores is 10"),
        ({"tuning": {"seeds": "9-3"}}, "maze.tuning.seeds: .* rising range"),
        ({"tuned": {"pop": {}}}, "tuned: Unknown method 'pop'"),
        ({"tuned": {"cpo": {"gamma": 2}}}, "tuned.cpo.gamma: "),
    ],
)
def test_a_bad_protocol_or_tuned_value_is_named(sections, message):
    with pytest.raises(HandrailError, match=message):
        task(**sections)


def test_tuned_values_reach_one_method_and_keep_their_siblings():
    agents = {"ppo": {"gamma": 0.8, "policy": {"clock": True}}}
    config = task(agents=agents, tuned={"ppo_st": {"gamma": 0.5, "policy": {"hidden": [8]}}})
    filtered = config.agent("ppo_st")
    assert (filtered.gamma, filtered.policy.hidden, filtered.policy.clock) == (0.5, (8,), True)
    assert config.agent("ppo") == config.agent("ppo_offline") == config.agents.ppo
