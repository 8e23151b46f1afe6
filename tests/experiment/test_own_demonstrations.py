"""A user's demonstrator or log, checked against the task's own rule."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from filling import filled

from handrail import HandrailError, read_demonstrations
from handrail.core.protocols import Verdict
from handrail.experiment.components import make_demonstrator, user_code
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.data import analyse, demonstrate
from handrail.experiment.plan import Plan
from handrail.experiment.play import play
from handrail.pipelines.stages import check_demonstrations, collect_demonstrations, train_offline
from handrail.runs.fingerprint import imported
from handrail.runs.store import Store

LEDGE = {"id": "own_envs:Ledge-v0", "violation": {"bounds": {1: [-1, 1]}, "reward_below": -5}}


def logged(folder, x, methods=("ppo_st",), **columns):
    log = {"episode": 0, "step": range(len(x)), "obs_0": 0, "obs_1": x, "action": 0.0, **columns}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    source = {"file": str(folder / "log.csv"), "read": {"margin": 0, "endings": "safe"}}
    return TaskConfig.parse({"env": LEDGE, "demonstrations": source, "methods": methods})


def test_a_users_demonstrator_obeys_the_mask():
    class BlocksTheMiddle:
        def start(self, n_rows):
            return lambda moment: Verdict.plain(np.tile([True, False, True], (n_rows, 1)))

    task = TaskConfig.parse({"env": LEDGE | {"action_cells": 3}, "demonstrations": {"policy": "own_envs:careful"}})

    def taken(shield):
        return play(task.env, make_demonstrator(task), shield, 5, seed=0, purpose="test", keep=5).steps.action.abs()

    assert taken(None).min() < 0.1 and taken(BlocksTheMiddle()).min() == pytest.approx(1 / 3)


def test_a_log_may_recover_from_a_marked_violation(tmp_path):
    task = logged(tmp_path, [0, 0.9, 1.2, 0.9, 0.5], unsafe=[0, 1, 0, 0, 0])
    plan = Plan("mine", task, RunConfig(workers=1))
    demos = filled(tmp_path / "demos", collect_demonstrations, plan)
    assert demos[0].demonstrations.step.tolist() == [0, 2, 3, 4]
    checks = filled(tmp_path / "checks", check_demonstrations, plan, demos)[0].table("checks")
    assert checks.set_index("check").value["unsafe_steps"] == 0


@pytest.mark.parametrize(("x", "reward"), [([0, 0.9, 1.2, 0.9], 0), ([0, 0.1, 0.2, 0.3], [0, -10, 0, 0])])
def test_an_unmarked_violation_in_a_log_is_cut_out_and_counted(tmp_path, x, reward):
    outcome = demonstrate(logged(tmp_path, x, reward=reward), seed=0)
    assert outcome.demonstrations.step.tolist() == [0, 2, 3]
    assert outcome.metrics["demonstrator", "demonstration"]["violations"] == 1


def ledge_log():
    """Four episodes of 20 steps. The second has two costly steps in its middle, and the last stops at its third."""
    log = pd.DataFrame({"episode": np.repeat(range(4), 20), "step": [*range(20)] * 4, "obs_0": 0, "obs_1": 0.0})
    return log.assign(action=0.0, reward=1.0, cost=2.5 * log.index.isin([30, 31, 62])).head(63)


def from_table(folder, log, violation, **read):
    log.to_csv(folder / "log.csv", index=False)
    source = {"file": str(folder / "log.csv"), "read": read}
    return demonstrate(TaskConfig.parse({"env": LEDGE | {"violation": violation}, "demonstrations": source}), seed=0)


@pytest.mark.parametrize("name", ["cost", "info/cost"])
def test_the_figures_are_of_the_logs_own_episodes_and_info_key_names_its_column(tmp_path, name):
    outcome = from_table(tmp_path, ledge_log().rename(columns={"cost": name}), {"info_key": "cost"})
    figures = {"steps": 63, "episodes": 4, "violations": 3, "violating_episodes": 2, "kept_episodes": 4}
    assert outcome.metrics["demonstrator", "demonstration"] == figures | {"return": 15.75, "episode_length": 15.75}
    episodes = outcome.tables["episodes"][["steps", "return", "violations"]]
    assert episodes.to_numpy().tolist() == [[20, 20, 0], [20, 20, 2], [20, 20, 0], [3, 3, 1]]
    in_the_library = read_demonstrations(ledge_log(), columns={"unsafe": "cost"})
    pd.testing.assert_frame_equal(outcome.demonstrations.to_frame(), in_the_library.to_frame())


@pytest.mark.parametrize(
    "violation", [{"info_key": "cost"}, {"function": "operator:eq"}, {"bounds": {1: [-1, 1]}}, {"reward_below": 0}]
)
def test_an_early_end_that_the_rule_cannot_judge_is_refused_with_the_yaml_to_write(tmp_path, violation):
    log = ledge_log().drop(columns=["cost", "reward"])
    with pytest.raises(HandrailError, match="1 of 4 episodes end early") as refusal:
        from_table(tmp_path, log, violation, margin=1)
    offered = [yaml.safe_load(line)["read"] for line in re.findall("read: .*", str(refusal.value))]
    assert [len(from_table(tmp_path, log, violation, **read).demonstrations) for read in offered[:2]] == [61, 63]


def needs_info(obs, reward, terminated, info):
    return info.get("cost", 0)


@pytest.mark.parametrize(
    ("violation", "found"),
    [({"function": "own_envs:over_the_edge"}, 2), ({"function": f"{__name__}:needs_info"}, 0), ({"info_key": "c"}, 0)],
)
def test_a_log_with_no_marks_is_judged_by_the_function_or_said_to_be_unchecked(tmp_path, violation, found):
    log = ledge_log().head(60).drop(columns="cost").assign(obs_1=1.5 * np.isin(np.arange(60), [31, 32]))
    outcome = from_table(tmp_path, log, violation)
    metrics = outcome.metrics["demonstrator", "demonstration"]
    assert np.flatnonzero(outcome.demonstrations.whole.unsafe).tolist() == [30, 31][:found]
    counts = {name: value for name, value in metrics.items() if name.startswith(("violat", "unchecked"))}
    assert counts == ({"violations": 2, "violating_episodes": 1} if found else {"unchecked": 1})
    assert outcome.tables["episodes"].violations.isna().all() == (not found)


def test_only_a_run_with_an_offline_method_needs_rewards(tmp_path):
    task = logged(tmp_path, [0, 0.1, 0.2], methods=["ppo_offline"])
    demos = filled(tmp_path / "demos", collect_demonstrations, Plan("mine", task, RunConfig(methods="ppo_st")))
    (run,) = train_offline(Plan("mine", task, RunConfig()), demos, store=Store(tmp_path / "offline", "")).values()
    assert "need a `reward` column" in run.failure and "log.csv has none" in run.failure


def test_the_modules_that_a_task_names_are_watched_wherever_their_objects_come_from(tmp_path, monkeypatch):
    (tmp_path / "registers.py").write_text(
        "import gymnasium, own_envs\ngymnasium.register('ShortLedge-v0', own_envs.Ledge, max_episode_steps=3)"
    )
    (tmp_path / "binds.py").write_text("import functools, own_envs\nact = functools.partial(own_envs.careful)")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"env": LEDGE | {"id": "registers:ShortLedge-v0"}, "demonstrations": {"policy": "binds:act"}}
    watched = {section: set(imported(*code)) for section, code in user_code(TaskConfig.parse(settings)).items()}
    assert watched["env"] > {"registers", "own_envs"} and watched["demonstrations"] == {"binds", "own_envs"}


def test_a_noisy_reading_after_a_kept_step_does_not_fail_the_check():
    task = TaskConfig.parse({"env": {"type": "glucose_cohort"}, "demonstrations": {"count": 20}})
    outcome = demonstrate(task, seed=0)
    demos = outcome.demonstrations
    assert (demos.whole.next_obs[demos.kept, 0] > 180).any()
    assert analyse(task, 0, outcome).tables["checks"].set_index("check").value["unsafe_steps"] == 0
