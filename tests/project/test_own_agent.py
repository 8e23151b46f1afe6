"""The example of docs/add-an-agent.md, through every stage."""

import shutil
from pathlib import Path

import mlflow
import pandas as pd
import yaml
from sessions import results, run, session, tracked

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent"
SMALL = {
    "transformer": {"updates": 150, "context": 1},
    "stress": {"episodes": {"uniform": 10, "adversary": 0}},
    "evaluation": {"episodes": 2},
    "guarantees": {"max_episodes": 4},
    "tuning": {"trials": 1, "seeds": 100, "scores": 4, "final_scores": 2, "budget_share": 0.1},
}


def test_an_agent_and_a_controller_of_ones_own_are_trained_stored_tracked_reported_and_tuned(unrun):
    shutil.copy(EXAMPLE / "q_learning.py", unrun)
    task = yaml.safe_load((EXAMPLE / "maze.yml").read_text())["maze"]
    (unrun / "conf/base/tasks/maze.yml").write_text(yaml.dump({"maze": task | SMALL}))
    run(unrun, "maze")

    total = results(unrun, "maze").set_index(["method", "phase", "metric"]).value
    assert total["q", "evaluation", "goal_rate"] == 1
    assert total["q_st", "training", "violations"] < total["q", "training", "violations"] / 5
    assert total["blind_st", "training", "violations"] < 20 < total["blind", "training", "violations"] == 100
    assert "Q + filter" in (unrun / "data/smoke/08_reporting/maze/report.html").read_text()
    assert tracked(unrun, "run_name = 'maze/q_st/0'")[0].data.params["agents.q.gamma"] == "0.95"
    steps = pd.DataFrame({"episode": 0, "step": [0, 1], "obs_0": [3, 4], "obs_1": 0, "action": 2})
    model = mlflow.pyfunc.load_model("models:/handrail-smoke.maze.blind@seed_0")
    assert model.predict(steps).action.tolist() == [2, 1]
    with session(unrun) as opened:
        stored = opened.load_context().catalog.load("maze.training_runs")["q", 0].policy
    assert type(stored).__name__ == "Table" and stored.values.any()

    assert run(unrun, "maze", "maze.agents.q.gamma=0.8", "methods=q+blind", tags=["rl_training"]) == {
        "training_runs/q/0"
    }
    with (unrun / "q_learning.py").open("a") as file:
        file.write("\nEDITED = True\n")
    assert run(unrun, "maze", "methods=blind", tags=["rl_training"]) == {"training_runs/blind/0"}

    run(unrun, "maze_tuning", "methods=q")
    trials = pd.read_csv(unrun / "data/smoke/08_reporting/maze/tuning/trials.csv")
    assert trials.state.tolist() == ["complete"] * 2 and trials["policy.temperature"].between(0.1, 10).any()
