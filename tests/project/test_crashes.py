"""A killed run, a full disk, a diverged seed and two runs at once. `python -m benchmarks.crashes` tries more."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import yaml
from sessions import results, run, started, tracked

from benchmarks.projects import digests
from benchmarks.servers import wait_until
from handrail import HandrailError
from handrail.core.seeding import stream_key, subkeys
from handrail.experiment.config import RunConfig
from handrail.project.disk import lacked_room, sole_run
from handrail.project.folders import packaged_conf


def assert_same_results(found, expected):
    assert digests(found, "gridworld") == digests(expected, "gridworld")
    pd.testing.assert_frame_equal(results(found, "gridworld"), results(expected, "gridworld"), check_exact=True)
    assert not [path for path in found.glob("data/smoke/0*/**/.*") if path.name != ".lock"]


def test_a_killed_run_goes_on_from_its_checkpoint_and_a_second_run_waits_its_turn(project, smoke_project):
    weights = project / "data/smoke/06_models/gridworld/weights"
    shutil.rmtree(weights)
    with started(project, "gridworld", "checkpoint_seconds=0") as first:
        wait_until(lambda: list(weights.glob(".checkpoints-0/[!.]*")))
        first.kill()
    with sole_run(project / "data/smoke", ["gridworld"]):
        second = started(project, "gridworld")
        assert "waiting for another run" in second.stdout.readline()
        assert not (weights / "0").exists()
    assert "seed 0 goes on from a checkpoint" in second.communicate()[0] and second.returncode == 0
    assert_same_results(project, smoke_project)
    assert [run.info.status for run in tracked(project)[:2]] == ["FINISHED", "KILLED"]


@pytest.mark.parametrize("writes", [0, 3])
def test_a_full_disk_is_named_and_damages_nothing(project, smoke_project, monkeypatch, writes):
    shutil.rmtree(project / "data/smoke/07_model_output/gridworld/stress_runs")
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(HandrailError, match=r"^The disk, or your quota, is full"):
        patch.setattr(os, "fsync", fsync)
        run(project, "gridworld", tags=["stress_test"])
    assert len(run(project, "gridworld", tags=["stress_test"])) == 2 - writes // 3
    assert_same_results(project, smoke_project)


def test_a_full_database_is_recognised_through_its_wrappers_and_other_errors_are_not(tmp_path):
    def raised(statement):
        with closing(sqlite3.connect(":memory:")) as database, pytest.raises(RuntimeError) as caught:
            try:
                database.executescript(statement)
            except sqlite3.Error:
                raise RuntimeError from None
        return caught.value

    assert lacked_room(raised("pragma max_page_count = 1; create table t (x)"), lambda: tmp_path)
    assert not lacked_room(raised("select * from absent"), lambda: tmp_path)


@pytest.mark.filterwarnings("ignore:.*The reward is an inf value")
def test_a_diverged_seed_is_named_and_the_others_are_evaluated_and_reported(unrun, caplog):
    first_episode = int(subkeys(stream_key(1, "training/world"), np.arange(1))[0]) % 2**32
    task = {
        "env": {"id": "own_envs:Brittle-v0", "kwargs": {"seeds": [first_episode]}, "violation": {"info_key": "cost"}},
        "demonstrations": {"policy": "own_envs:careful", "count": 30},
        "transformer": {"updates": 5, "context": 1},
        "stress": {"episodes": {"uniform": 0, "adversary": 0}},
        "agents": {"ppo": {"steps": 200}},
        "methods": ["ppo"],
        "evaluation": {"episodes": 2},
    }
    (unrun / "conf/base/tasks/brittle.yml").write_text(yaml.dump({"brittle": task}))
    with (
        pytest.raises(HandrailError, match=r"training_runs failed for ppo, seed 1: .*diverged"),
        np.errstate(all="ignore"),
    ):
        run(unrun, "brittle", "seeds=0-1")
    assert "training_runs: ppo, seed 1 failed" in caplog.text
    evaluated = results(unrun, "brittle").query("phase == 'evaluation'")
    assert set(zip(evaluated.method, evaluated.seed, strict=True)) == {
        ("ppo", 0),
        *(("demonstrator", s) for s in (0, 1)),
    }
    report = (unrun / "data/smoke/08_reporting/brittle/report.html").read_text()
    assert "<li><b>ppo, seed 1</b> (training_runs): The agent&#39;s training diverged." in report
    assert {run.info.run_name for run in tracked(unrun, "status = 'FAILED'")} == {"brittle", "brittle/ppo/1"}


def test_the_shipped_parameters_list_every_setting_of_the_run_at_its_default():
    """kedro-viz runs no hooks, and warns at every node of each one that is missing."""
    listed = yaml.safe_load((packaged_conf() / "base/parameters.yml").read_text())
    assert listed.keys() == RunConfig.model_fields.keys() and RunConfig.parse(listed) == RunConfig()
