import pytest

from handrail import HandrailError
from handrail.experiment.agents import train_online
from handrail.experiment.config import TaskConfig
from handrail.experiment.sweep import runs_of, train_under_limit, unswept


def test_only_the_constrained_methods_are_swept():
    task = TaskConfig.parse({"env": {"type": "gridworld"}, "sweep": {"cost_limits": [0.25, 1e-5]}})
    runs = runs_of(task, ["ppo_st", "cpo", "ppo"])
    assert [unswept(run) for run in runs] == [("cpo", 0.25), ("cpo", 1e-5)]
    with pytest.raises(HandrailError, match="needs one of"):
        runs_of(task, ["ppo"])


def test_a_swept_run_is_the_tasks_own_at_that_limit_and_budget():
    def task(steps, **more):
        agent = {"steps": steps, "rows": 4, "update_every": 30, "multiplier": 1, "multiplier_learning_rate": 0.5}
        env = {"type": "point", "horizon": 20}
        return TaskConfig.parse({"env": env, "agents": {"ppo_lag": agent}, "evaluation": {"episodes": 2}, **more})

    halved = task(1200, sweep={"budget_share": 0.5})
    strict, loose = (train_under_limit(halved, f"ppo_lag_at_{limit}", 0).tables["episodes"] for limit in (0.0, 0.9))
    assert loose.equals(train_online(task(600, cost_limit=0.9), "ppo_lag", 0, None).tables["episodes"])
    assert not loose.equals(strict)
