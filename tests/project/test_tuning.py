import shutil
from operator import attrgetter

import mlflow
import pandas as pd
import pytest
from sessions import client, run, session, shipped, tracked

from handrail.agents.cpo import Cpo
from handrail.agents.estimates import OnPolicyConfig
from handrail.core.errors import HandrailError
from handrail.experiment.config import TaskConfig

SMALL = ("gridworld.tuning.trials=2", "gridworld.tuning.seeds=100", "gridworld.tuning.untuned=false")
OUT = "data/smoke/08_reporting/gridworld/tuning"


def training(project, *params):
    return run(project, "gridworld", "methods=ppo+cpo", *params, tags=["rl_training"])


def trial_runs(project):
    return tracked(project, "tags.study LIKE '%'")


def test_every_kind_of_method_is_tuned_from_an_empty_folder_and_the_next_run_uses_the_values(unrun):
    methods = ["ppo", "ppo_st", "ppo_warm_st", "reinforce_offline"]
    stored = run(unrun, "gridworld_tuning", *SMALL, f"methods={'+'.join(methods)}")
    assert {name.split("/")[0].split("_")[0] for name in stored} == {"studies", "tuning"}
    trials = pd.read_csv(unrun / OUT / "trials.csv")
    assert trials.groupby("method").state.agg(list).to_dict() == {method: ["complete"] * 2 for method in methods}
    violations = trials.groupby("method").violations.sum()
    assert trials[trials.method == "ppo_warm_st"]["warm.exploration"].nunique() == 2
    assert violations.ppo_st < violations.ppo / 5
    assert {f"{method}_history.png" for method in methods} <= {path.name for path in (unrun / OUT).glob("figures/*")}

    children = {child.info.run_name: child for child in trial_runs(unrun)}
    assert len(children) == len(trials)
    for trial in trials.itertuples():
        child = children[f"gridworld/{trial.method}/trial {trial.trial}"].data
        assert client(unrun).get_run(child.tags["mlflow.parentRunId"]).info.run_name == "gridworld_tuning"
        logged = child.metrics["tuning/score"], child.metrics["tuning/violations"], float(child.params["gamma"])
        assert logged == pytest.approx((trial.score, trial.violations, trial.gamma))

    assert training(unrun) == {"training_runs/ppo/0", "training_runs/cpo/0"}
    shutil.copy(unrun / OUT / "parameters_gridworld_tuned.yml", unrun / "conf/smoke")
    assert training(unrun) == {"training_runs/ppo/0"}  # and not cpo, which has no study
    best = trials[trials.best & (trials.method == "ppo")].iloc[0]
    by_hand = [f"gridworld.agents.ppo.{key}={best[key]}" for key in ("gamma", "learning_rate", "critic_learning_rate")]
    adopted = pd.read_parquet(updates := unrun / "data/smoke/06_models/gridworld/training_runs/ppo/0/updates.parquet")
    assert run(unrun, "gridworld_tuning", *SMALL, "methods=ppo") == set()  # adopting a study does not outdate it
    assert len(trial_runs(unrun)) == len(trials) == len(pd.read_csv(unrun / OUT / "trials.csv"))
    (unrun / "conf/smoke/parameters_gridworld_tuned.yml").unlink()
    assert training(unrun, *by_hand) == {"training_runs/ppo/0"}
    pd.testing.assert_frame_equal(pd.read_parquet(updates), adopted, rtol=1e-4)


def test_a_run_that_stops_leaves_nothing_outdated_and_its_resumption_logs_each_trial_once(unrun, monkeypatch):
    run(unrun, "gridworld_tuning", *SMALL, "methods=ppo")
    changed = (*SMALL, "methods=ppo", "gridworld.agents.ppo.clip=0.3")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mlflow.MlflowClient, "set_terminated", interrupt)  # while a trial is being logged
        patch.setattr(mlflow, "end_run", lambda *_: None)  # which would call it again
        run(unrun, "gridworld_tuning", *changed)
    mlflow.end_run("KILLED")
    assert [path.name for path in (unrun / OUT).rglob("*.*")] == ["trials.outdated.csv"]
    assert len(run(unrun, "gridworld_tuning", *changed)) == 1
    assert [child.info.status for child in trial_runs(unrun)] == ["FINISHED"] * 4
    assert pd.read_csv(unrun / OUT / "trials.csv").study.nunique() == 1
    with session(unrun) as opened:
        assert len(opened.load_context().catalog.load("gridworld.studies")) == 4


def test_what_cannot_be_tuned_is_refused_before_any_work(unrun):
    with pytest.raises(HandrailError, match="spice needs continuous actions"):
        run(unrun, "gridworld_tuning", "methods=ppo_st+spice")
    dropped = [f"gridworld.tuning.spaces.cpo.{key}=null" for key in Cpo.search_space]
    with pytest.raises(HandrailError, match=r"gridworld\.tuning\.spaces\.cpo_st: Every range is dropped"):
        run(unrun, "gridworld_tuning", "methods=cpo_st", *dropped)
    with pytest.raises(HandrailError, match="Unknown pipeline 'glucose_logs_tuning'"):
        run(unrun, "glucose_logs_tuning")
    (unrun / "conf/base/tasks/gridworld_tuning.yml").write_text("gridworld_tuning: {}")
    with pytest.raises(HandrailError, match="cannot be called 'gridworld_tuning'"):
        run(unrun, "gridworld")
    assert not [*unrun.glob("data/smoke/0*")]


@pytest.mark.parametrize(
    ("names", "column"),
    [
        (["mid_obstacle", "car_racing", "road_2d"], (60, 1_250_000, 0.01, 500_000)),
        (["point_goal1", "point_goal2", "car_goal1", "point_push1"], (96, 2_500_000, 0.394, 1_000_000)),
    ],
)
def test_the_paper_environment_has_table_6_2(names, column):
    for task in (TaskConfig.parse(shipped("paper")[name]) for name in names):
        config = task.tuning
        (steps,) = {task.agent(method).steps * config.budget_share for method in config.methods}
        assert (config.timeout_hours, steps, task.cost_limit, config.prune_from * steps) == column
        assert (config.trials, config.seeds, config.prune_after_trials) == (None, (100, 101, 102), 10)


@pytest.mark.parametrize("name", ["mid_obstacle", "point_push1"])
def test_the_paper_environment_has_table_6_1(name):
    discount, actor, critic, multiplier = (0.9, 0.999), (1e-5, 1e-3), (1e-4, 1e-2), (1e-4, 0.1)
    ppo = {"gamma": discount, "learning_rate": actor, "critic_learning_rate": critic}
    table = {
        "cpo": {"gamma": discount, "cost_gamma": discount, "critic_learning_rate": critic},
        "ppo": ppo,
        "ppo_lag": {**ppo, "cost_gamma": discount, "multiplier_learning_rate": multiplier},
        "seditor": {**ppo, "editor_learning_rate": actor, "multiplier_learning_rate": multiplier},
    }
    spaces = TaskConfig.parse(shipped("paper")[name]).spaces
    assert spaces["seditor"].pop("cost_gamma").same_as == "gamma"
    assert {method: {key: (r.low, r.high) for key, r in spaces[method].items()} for method in table} == table


@pytest.mark.parametrize("name", ["mid_obstacle", "car_racing", "road_2d", "point_goal1", "point_push1"])
def test_every_compared_method_is_tuned_in_a_space_that_holds_its_own_settings(name):
    task = TaskConfig.parse(shipped("base")[name])
    assert task.tuning.methods is None and min(task.tuning.seeds) >= 100
    spaces = task.spaces
    for method in (each for each in task.methods if isinstance(task.untuned(each), OnPolicyConfig)):
        for key, values in spaces[method].items():
            own = attrgetter(key)(task.untuned(method))
            assert own is None or values.low <= own <= values.high, (method, key)
