"""The example of docs/add-a-task.md, through every stage."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from sessions import results, run, tracked

from handrail import HandrailError
from handrail.experiment.components import make_env
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.task import Task
from handrail.experiment.train import train_in

EXAMPLE = Path(__file__).parents[2] / "examples" / "task"
TANK = yaml.safe_load((EXAMPLE / "tank.yml").read_text())["tank"]
SMALL = {
    "transformer": {"updates": 150, "context": 1},
    "stress": {"episodes": {"uniform": 10, "adversary": 0, "lowest": 10}},
    "agents": {"ppo": {"steps": 4000, "rows": 4, "update_every": 25}},
    "evaluation": {"episodes": 4},
    "guarantees": {"max_episodes": 0},
}


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_task_of_ones_own_is_run_tracked_reported_and_redone_only_as_far_as_an_edit_reaches(unrun):
    for name in ("tank.py", "tank_view.py"):
        shutil.copy(EXAMPLE / name, unrun)
    (unrun / "conf/base/tasks/tank.yml").write_text(yaml.dump({"tank": TANK | SMALL}))
    run(unrun, "tank")

    total = results(unrun, "tank").set_index(["method", "phase", "metric"]).value
    assert total["demonstrator", "demonstration", "violations"] == total["steady", "evaluation", "violations"] == 0
    assert total["ppo_st", "training", "violations"] < total["ppo", "training", "violations"] / 5
    assert tracked(unrun, "run_name = 'tank/ppo_st/0'")[0].data.params["env.rain"] == "0.04"
    report = unrun / "data/smoke/08_reporting/tank/report.html"
    assert "A tank that rain fills by 0.04" in report.read_text() and "level under each policy" in report.read_text()

    (figure,) = report.parent.rglob("levels.png")
    drawn, view = figure.read_bytes(), unrun / "tank_view.py"
    view.write_text(view.read_text().replace('ylabel="Level"', 'ylabel="Depth"'))
    assert run(unrun, "tank", tags=["evaluation"]) == set()
    assert figure.read_bytes() != drawn
    append(unrun / "tank.py", "\nEDITED = True\n")
    assert run(unrun, "tank", tags=["safe_data"]) == {"demonstrations/0"}


def test_its_training_resumes_exactly(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    task = TaskConfig.parse(TANK | SMALL)

    def train(**options):
        return train_in(make_env(task.env, 4), task.agent("ppo"), None, 0, **options)

    pd.testing.assert_frame_equal(train(resume=train(until=0.33).checkpoint).played.episodes, train().played.episodes)


class Bare(Task):
    pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": {"type": "tank:TankTask", "rian": 0.1}}, "env: .*Did you mean 'rain'"),
        ({"demonstrations": {"slack": 3}}, "demonstrations.slack: .*less than 0.3"),
        ({"demonstrations": {"detour_from": 3}}, "demonstrations: .*detour_from"),
        ({"demonstrations": {"annotated": True}}, "no oracle"),
        ({"env": {"type": "tank:Tank"}}, "tank:Tank is no task"),
        ({"env": {"type": "gridwold"}}, "Did you mean 'gridworld'"),
        ({"env": {"type": f"{__name__}:Bare"}, "demonstrations": {}}, "Bare has no `Env`"),
    ],
)
def test_faults_in_its_settings_name_the_fix(monkeypatch, changes, message):
    monkeypatch.syspath_prepend(EXAMPLE)
    with pytest.raises(HandrailError, match=message):
        TaskConfig.parse(TANK | changes)


def test_a_missing_view_is_found_before_any_work(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr("tank.TankTask.view", "tank_view.Absent")
    with pytest.raises(HandrailError, match="tank_view:Absent"):
        Plan("tank", TaskConfig.parse(TANK), RunConfig(workers=1)).check()
