"""The example of docs/add-a-filter.md, through every stage and in the wrapper."""

import shutil
from pathlib import Path

import gymnasium
import mlflow
import pandas as pd
import pytest
import yaml
from sessions import client, followed, results, run, session, tracked

import handrail

EXAMPLE = Path(__file__).parents[2] / "examples" / "filter"
SMALL = {
    "demonstrations": {"policy": "once_bitten:along_the_shore", "count": 3},  # the Transformer would refuse it
    "agents": {"ppo": {"steps": 3000}},
    "stress": {"episodes": {"uniform": 20, "adversary": 0}},
    "evaluation": {"episodes": 2},
    "guarantees": {"max_episodes": 4},
    "tuning": {"trials": 1, "seeds": 100, "scores": 4, "final_scores": 2, "budget_share": 0.1},
}
WAYS_INTO_A_HOLE = 9


def test_a_filter_of_ones_own_is_fitted_stressed_taught_stored_tracked_reported_and_tuned(unrun):
    shutil.copy(EXAMPLE / "once_bitten.py", unrun)
    task = yaml.safe_load((EXAMPLE / "lake.yml").read_text())["lake"]
    (unrun / "conf/base/tasks/lake.yml").write_text(yaml.dump({"lake": task | SMALL}))
    run(unrun, "lake")

    total = results(unrun, "lake").set_index(["method", "phase", "metric"]).value
    falls = total["ppo_wary", "training", "violations"]
    assert 0 < falls <= 4 * WAYS_INTO_A_HOLE < total["ppo", "training", "violations"]  # rows may fall together
    assert total["uniform_wary", "stress", "violations"] > WAYS_INTO_A_HOLE  # it is frozen there
    after, before = (total[method, "evaluation_shielded", "allowed_actions"] for method in ("ppo_wary", "ppo"))
    assert after < before
    models = unrun / "data/smoke/06_models/lake"
    assert not list(models.glob("weights/*/manifest.json"))
    report = (unrun / "data/smoke/08_reporting/lake/report.html").read_text()
    assert "PPO + wary" in report and "Uniform + wary" in report and "once_bitten:OnceBitten" in report
    assert tracked(unrun, "run_name = 'lake/ppo_wary/0'")[0].data.params["filters.wary.bites"] == "1"
    with session(unrun) as opened:
        fitted = opened.load_context().catalog.load("lake.filters")["wary", 0].filter
    taught = handrail.load(models / "training_runs/ppo_wary/0")
    assert taught.bites.sum() == fitted.bites.sum() + falls
    steps = pd.DataFrame({"episode": 0, "step": range(3), "obs": [0, 1, 4], "action": 0})
    registered = followed(client(unrun), "lake.ppo_wary.filter").get_raw_model()
    assert (registered.bites == taught.bites).all()
    answer = mlflow.pyfunc.load_model("models:/handrail-smoke.lake.wary@seed_0").predict(steps)
    assert (answer.filter(like="allowed_").to_numpy() == (fitted.bites[steps.obs] == 0)).all()

    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    env, falls = handrail.ShieldedEnv(Costly(lake), fitted), 0
    env.reset(seed=0), env.action_space.seed(0)
    for _ in range(3000):
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        falls += info["cost"]
        if terminated or truncated:
            env.reset()
    assert 0 < falls <= WAYS_INTO_A_HOLE

    stages = ["transformer_training", "rl_training"]
    assert run(unrun, "lake", "lake.filters.wary.bites=2", tags=stages) == {
        "filters/wary/0",
        "training_runs/ppo_wary/0",
    }
    with pytest.raises(handrail.HandrailError, match="The filter safety_critic needs a Box"):
        run(unrun, "lake", "methods=ppo_safety_critic")

    run(unrun, "lake_tuning", "methods=ppo_wary")
    assert pd.read_csv(unrun / "data/smoke/08_reporting/lake/tuning/trials.csv").state.tolist() == ["complete"] * 2


class Costly(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"cost": terminated and not reward}
