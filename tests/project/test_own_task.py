"""A user's task from one YAML file, through every stage."""

from pathlib import Path

import gymnasium
import mlflow
import numpy as np
import own_envs
import pandas as pd
import pytest
import yaml
from sessions import python, results, run, tracked

from handrail import HandrailError
from handrail.runs.store import Store

TINY = {
    "transformer": {"updates": 60, "context": 1},
    "stress": {
        "episodes": {"uniform": 30, "adversary": 5},
        "adversary": {"steps": 200, "search_episodes": 2, "stretches": 2},
    },
    "agents": {"ppo": {"steps": 600}, "reinforce": {"episodes": 20}},
    "evaluation": {"episodes": 5},
}
LEDGE = {
    "env": {"id": "own_envs:Ledge-v0", "violation": {"info_key": "cost"}},
    "demonstrations": {"policy": "own_envs:careful", "count": 60},
}


def add_task(project, name, settings):
    (project / "conf/base/tasks" / f"{name}.yml").write_text(yaml.dump({name: TINY | settings}))


def totals(project, task):
    return results(project, task).set_index(["method", "phase", "metric"]).value


def write_log(path, episodes):
    env, rng, rows = gymnasium.make("Ledge-v0"), np.random.default_rng(0), []
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        for step in range(12):
            action = np.float32([1] if episode == 0 else own_envs.careful(obs, rng))  # the first goes over the edge
            seen = {"run": episode, "step": step, "lamp": obs["lamp"], "x": obs["x"][0], "action": action[0]}
            obs, reward, _, _, info = env.step(action)
            rows.append(seen | {"reward": reward, "unsafe": info["cost"] > 0})
    log = pd.DataFrame(rows)
    log.to_csv(path, index=False)
    return log


def test_dict_observations_and_box_actions_with_a_policy(unrun):
    add_task(unrun, "my-ledge", LEDGE | {"methods": ["ppo_st", "ppo", "reinforce_offline"]})
    run(unrun, "my-ledge")
    total = totals(unrun, "my-ledge")
    assert total["demonstrator", "demonstration", "kept_episodes"] == 60
    assert total["uniform_st", "stress", "steps"] == 30 * 12
    assert total["ppo_st", "training", "violations"] < total["ppo", "training", "violations"]
    assert total["reinforce_offline", "evaluation", "episodes"] == 5
    assert tracked(unrun, "run_name = 'my-ledge/ppo_st/0'")[0].data.params["env.id"] == "own_envs:Ledge-v0"
    table = pd.DataFrame({"episode": 0, "step": [0, 1], "obs_0": [0, 1], "obs_1": [0.0, 0.1], "action": 0.25})
    action = mlflow.pyfunc.load_model("models:/handrail-smoke.my-ledge.ppo_st@seed_0").predict(table)
    assert action.shape == (2, 1) and (action.abs() <= 1).all(axis=None)


def test_demonstrations_from_a_file_whose_changes_are_noticed(unrun):
    log = write_log(unrun / "log.csv", 60)
    source = {"file": "log.csv", "read": {"columns": {"episode": "run", "obs": ["lamp", "x"]}}}
    rule = {"bounds": {1: [-1, 1]}, "reward_below": -5, "function": "own_envs:over_the_edge"}
    env = {"id": "own_envs:Ledge-v0", "violation": rule}
    add_task(unrun, "logged", {"env": env, "demonstrations": source, "methods": ["reinforce_st", "ppo_offline"]})
    run(unrun, "logged")
    total = totals(unrun, "logged")
    assert total["demonstrator", "demonstration", "violations"] == log.unsafe.sum() > 0
    assert total["demonstrator", "demonstration", "steps"] == len(log)
    assert total["ppo_offline", "evaluation_shielded", "episodes"] == 5
    assert "a step with x outside -1 to 1" in (unrun / "data/smoke/08_reporting/logged/report.html").read_text()

    assert run(unrun, "logged", tags=["safe_data"]) == set()
    write_log(unrun / "log.csv", 61)
    assert run(unrun, "logged", tags=["safe_data"]) == {"demonstrations/0"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": {"id": "own_envs:Ledge-v0", "violation": {"info_key": "crash"}}}, "^mine: .*never read as safe"),
        ({"demonstrations": {"policy": "own_env:careful"}}, "^mine: Cannot import 'own_env:careful'"),
        ({"demonstrations": {"file": "absent.csv"}}, r"^mine: .*absent\.csv"),
    ],
)
def test_a_fault_in_the_task_stops_the_run_before_any_work(unrun, change, message):
    add_task(unrun, "mine", LEDGE | change)
    with pytest.raises(HandrailError, match=message):
        run(unrun, "mine")
    assert not [*unrun.glob("data/smoke/0*")]


def test_an_edit_to_a_module_that_the_environment_imports_late_is_noticed_and_a_fault_stays_itself(unrun):
    (unrun / "shifted.py").write_text(
        "import gymnasium, own_envs\ngymnasium.register('Shifted-v0', 'shifted:Env', max_episode_steps=3)\n"
        "class Env(own_envs.Ledge):\n  def step(self, action):\n    from shift import pay\n"
        "    obs, _, *rest = super().step(action)\n    return obs, pay(action), *rest"
    )
    env = LEDGE["env"] | {"id": "shifted:Shifted-v0"}
    add_task(unrun, "mine", {"env": env, "demonstrations": {"policy": "own_envs:careful", "count": 3}})

    def stored(text):
        (unrun / "shift.py").write_text(text)
        return run(unrun, "mine", tags=["safe_data"])

    assert stored("pay = lambda action: 1") == {"demonstrations/0"}
    assert stored("pay = lambda action: 1  # a step") == set()
    assert stored("pay = lambda action: 20") == {"demonstrations/0"}
    assert Store(unrun / "data/smoke/01_raw/mine/demonstrations", "")[0].table("episodes")["return"].max() == 60
    with pytest.raises(KeyError, match="failed for seed 0"):
        stored("left = {1: 1}\npay = lambda action: left.pop(1)")  # the check before the run takes one step


def test_init_lays_out_a_project_whose_example_runs_in_workers(tmp_path, smoke_project):
    (tmp_path / "conf/base").mkdir(parents=True)
    (tmp_path / "conf/base/globals.yml").write_text("data_root: mine")
    assert "kept   conf/base/globals.yml" in python(tmp_path, "-m", "handrail", "init").stdout
    assert (tmp_path / "conf/base/globals.yml").read_text() == "data_root: mine"
    assert (tmp_path / "conf/base/catalog.yml").read_text() == (smoke_project / "conf/base/catalog.yml").read_text()

    params = "seeds=0-1,workers=2,cartpole.demonstrations.count=3"
    done = python(tmp_path, "-m", "handrail", "--pipelines", "cartpole", "--tags", "safe_data", "--params", params)
    assert done.returncode == 0, done.stderr
    assert str(Path("mine/01_raw/cartpole/demonstrations")) in done.stdout
    assert len(done.stderr.splitlines()) == 3  # what is to do, and a line for each seed
    assert (
        pd.read_parquet(tmp_path / "mine/01_raw/cartpole/demonstrations/1/demonstrations.parquet").kept.sum() == 3 * 200
    )
