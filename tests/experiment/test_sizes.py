"""Impossible sizes are refused before any work, under their key."""

import pytest
from gymnasium import spaces
from toys import noisy_logs

from handrail import HandrailError, SafetyTransformer
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan

BILLION = 10**9


def check(key, value, method="ppo_st"):
    for part in reversed(key.split(".")):
        value = {part: value}
    Plan("road", TaskConfig.parse({"env": {"type": "point"}, "methods": [method]} | value), RunConfig()).check()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("transformer", {"width": 4096, "layers": 48}),
        ("transformer.updates", BILLION),
        ("agents.ppo.rows", BILLION),
        ("agents.ppo.steps", BILLION**2),
        ("agents.ppo.epochs", BILLION),
        ("agents.ppo.policy.hidden", [100_000, 100_000]),
        ("agents.reinforce.episodes", BILLION),
        ("agents.spice.imagined_rows", BILLION),
        ("agents.spice_csc.critic.hidden", [BILLION]),
        ("stress.episodes.uniform", BILLION),
        ("stress.adversary.rows", BILLION),
        ("evaluation.episodes", BILLION),
        ("tuning.trials", BILLION),
    ],
)
def test_a_size_beyond_its_limit_is_refused(key, value):
    with pytest.raises(HandrailError, match=f"^{key}: "):
        check(key, value)


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("agents.ppo", {"rows": 100_000, "update_every": 100_000, "steps": 10 * BILLION}, "rows, update_every"),
        ("agents.ppo", {"policy": {"hidden": [50_000_000]}}, "policy.hidden"),
        ("stress.adversary", {"policy": {"hidden": [50_000_000]}}, "policy.hidden"),
        ("agents.seditor", {"replay_steps": BILLION}, "replay_steps"),
        ("agents.seditor", {"sequence_steps": BILLION}, "sequence_steps"),
        ("agents.spice", {"batch": BILLION}, "batch"),
        ("agents.spice", {"model_steps": BILLION}, "model_steps"),
    ],
)
def test_sizes_that_together_need_too_much_memory_are_refused(key, value, named):
    with pytest.raises(HandrailError, match=f"{key} would need about .* GiB.*Lower .*{named}"):
        check(key, value, key.removeprefix("agents.").replace("stress.adversary", "ppo"))


def test_a_filters_own_network_counts_towards_a_trainings_memory():
    wide = {"filters": {"wide": {"type": "mlp", "transformer": {"width": 1024, "context": 4096}}}}
    task = TaskConfig.parse(wide | {"env": {"type": "point"}, "agents": {"ppo": {"rows": 999}}})
    with pytest.raises(HandrailError, match=r"agents\.ppo would need .* Lower rows or transformer\.context"):
        Plan("road", task, RunConfig(methods="ppo_wide")).check()


def test_an_impossible_horizon_is_refused():
    with pytest.raises(HandrailError, match="horizon"):
        check("env", {"id": "CartPole-v1", "violation": {"reward_below": 0}, "horizon": BILLION})


def test_large_sizes_that_can_be_met_are_accepted():
    check("agents.ppo", {"rows": 4096, "steps": BILLION, "minibatch_steps": BILLION, "policy": {"hidden": [1024] * 3}})
    check("transformer", {"width": 1024, "layers": 12, "heads": 16, "context": 512})


@pytest.mark.parametrize(
    ("settings", "categories", "named"),
    [
        ({"width": 4096, "layers": 48}, 3, r"width \(4096\) or layers \(48\)"),
        ({"width": 1024, "layers": 12, "batch_steps": BILLION}, 3, "batch_steps"),
        ({"context": 4096, "width": 256, "heads": 256, "layers": 8}, 3, "context"),
        ({"width": 512}, 900_000, "categories"),
    ],
)
def test_fit_refuses_a_network_that_cannot_be_trained(settings, categories, named):
    observations = spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.Discrete(categories)])
    with pytest.raises(HandrailError, match=f"Lower .*{named}"):
        SafetyTransformer.fit(noisy_logs([5000] * 10), observations, spaces.Discrete(4), **settings)
