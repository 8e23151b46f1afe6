"""Jobs that are interrupted, that fail, or that are spread out; and what is left on their stores."""

import errno
import shutil
import traceback
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from filling import each_seed, filled

from handrail import HandrailError
from handrail.agents.base import Agent, AgentConfig
from handrail.core.drivers import Uniform
from handrail.experiment import shards
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.play import play
from handrail.experiment.task import Task
from handrail.filters import FILTERS
from handrail.learning import resuming
from handrail.learning.snapshot import Snapshot
from handrail.pipelines.stages import (
    choose_threshold,
    collect_demonstrations,
    finish_filter,
    stress_filter,
    train_filtered,
    train_offline,
    train_transformer,
)
from handrail.runs import fingerprint
from handrail.runs.entries import Outcome
from handrail.runs.fingerprint import refresh
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend, Split
from handrail.runs.store import Store

AGENT = {"steps": 400, "rows": 2, "update_every": 20}
TASK = {
    "env": {"type": "gridworld"},
    "demonstrations": {"count": 40},
    "transformer": {"updates": 8, "loss": "cross_entropy", "dropout": 0.1, "batch_steps": 128},
    "stress": {"episodes": {"uniform": 0, "adversary": 9}, "adversary": AGENT | {"search_episodes": 1}},
    "agents": {"ppo": AGENT},
    "methods": ["ppo_st", "ppo_offline"],
}


def plan(seeds=0, checkpoint_seconds=None, **settings):
    run = RunConfig(seeds=seeds, workers=1, checkpoint_seconds=checkpoint_seconds)
    return Plan("grid", TaskConfig.parse(TASK | settings), run)


def digests(store):
    return {key: entry.digest for key, entry in store.items()}


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """By name: a node, and its inputs."""
    folder = tmp_path_factory.mktemp("jobs")
    demos = filled(folder / "demonstrations", collect_demonstrations, plan())
    weights = filled(folder / "weights", train_transformer, plan(), demos)
    calibration = filled(folder / "calibration", choose_threshold, plan(), weights, demos)
    filters = filled(folder / "filters", finish_filter, plan(), calibration, None)
    others = Store(folder / "others", "some_stage")
    return {
        "transformer": (train_transformer, demos),
        "offline": (train_offline, demos),
        "online": (train_filtered, filters, others),
        "adversary": (stress_filter, filters, others),
    }


@pytest.fixture
def saves(monkeypatch):
    """Every update is saved, and the run is interrupted after as many saves as `saves.left` says."""
    real = Snapshot.save

    def save(*arguments):
        real(*arguments)
        save.made, save.left = save.made + 1, save.left - 1
        if not save.left:
            raise KeyboardInterrupt

    save.made = save.left = 0
    monkeypatch.setattr(resuming, "_MAX_SHARE", float("inf"))
    monkeypatch.setattr(Snapshot, "save", save)
    return save


def interrupted(folder, jobs, saves, after):
    saves.left = after
    with pytest.raises(KeyboardInterrupt):
        filled(folder, jobs)


@pytest.mark.parametrize("stage", ["transformer", "offline", "online", "adversary"])
def test_an_interrupted_job_goes_on_from_its_checkpoint_to_the_same_files(stages, stage, saves, tmp_path):
    node, *sources = stages[stage]
    expected = filled(tmp_path / "plain", node, plan(), *sources)
    jobs = partial(node, plan(checkpoint_seconds=0), *sources)
    filled(tmp_path / "whole", jobs)
    in_all, saves.made = saves.made, 0
    for after in (2, in_all - 5):  # the Transformer tries two contexts, and the second time it is in its second
        interrupted(tmp_path / "cut", jobs, saves, after)
    assert digests(filled(tmp_path / "cut", jobs)) == digests(expected)
    assert saves.made <= in_all + 1  # no update was made twice
    assert not list(tmp_path.rglob(".checkpoints*"))


def test_a_checkpoint_that_is_damaged_or_of_other_settings_is_not_used(stages, saves, tmp_path, caplog):
    node, *filters = stages["online"]
    jobs = partial(node, plan(checkpoint_seconds=0), *filters)
    expected = digests(filled(tmp_path / "plain", jobs))
    other = partial(node, plan(checkpoint_seconds=0, agents={"ppo": AGENT | {"gamma": 0.5}}), *filters)
    interrupted(tmp_path / "other", other, saves, 3)
    with caplog.at_level("INFO", "handrail"):
        assert digests(filled(tmp_path / "other", jobs)) == expected
    assert "ppo_st, seed 0: dropped a checkpoint, made with other settings" in caplog.text

    interrupted(tmp_path / "damaged", jobs, saves, 3)
    (file,) = tmp_path.glob("damaged/*/.checkpoints-0/*")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert digests(filled(tmp_path / "damaged", jobs)) == expected
    assert "ppo_st, seed 0: starting afresh" in caplog.text and "is damaged" in caplog.text


def test_a_training_goes_on_when_its_checkpoint_finds_no_room(stages, tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Snapshot, "save", full)
    node, *filters = stages["online"]
    assert len(filled(tmp_path, node, plan(checkpoint_seconds=0), *filters)) == 1
    assert caplog.text.count("Cannot write a checkpoint") == 1


def table(task, seed, *inputs):
    return Outcome(tables={"table": pd.DataFrame({"count": [task.demonstrations.count]})})


def counting(count):
    return partial(each_seed, plan(demonstrations={"count": count}), table, settings=["demonstrations"])


@pytest.mark.parametrize("renames", [0, 1])
def test_an_entry_that_was_written_but_not_yet_swapped_in_is_not_lost(tmp_path, monkeypatch, renames):
    filled(tmp_path, counting(1))
    real, done = Path.rename, []

    def rename(*paths):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(real(*paths))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename)
        filled(tmp_path, counting(2))
    shutil.copytree(tmp_path / ".new-0", tmp_path / ".new-7", ignore=shutil.ignore_patterns("manifest.json"))
    with (store := Store(tmp_path, "some_stage")).lock():
        assert store[0].table("table")["count"].item() == 2
    assert {path.name for path in tmp_path.iterdir()} <= {"0", ".lock"}


def test_what_builds_on_a_failed_job_is_skipped_until_a_rerun_mends_it(tmp_path):
    planned, broken = plan("0-1"), {1}

    def first(task, seed):
        if seed in broken:
            raise HandrailError("It diverged.")
        return table(task, seed)

    def run():
        stores = Store(tmp_path / "first", "one"), Store(tmp_path / "second", "two")
        indices = each_seed(planned, first, store=stores[0]), each_seed(planned, table, stores[0], store=stores[1])
        assert [str(entry.error) for index in indices for entry in index.values() if entry.error] == len(broken) * [
            "grid first failed for seed 1: It diverged.",
            "grid second was skipped for seed 1: It needs first/1, which was not made.",
        ]
        return stores

    stores = run()
    assert list(stores[1]) == [0] and list(stores[1].failures) == [1]
    assert [(record.name, record.failure) for record in planned.failed(*stores)] == [("first/1", "It diverged.")]
    assert not plan(env={"type": "gridworld", "horizon": 40}).failed(*stores)
    broken.clear()
    stores = run()
    assert list(stores[1]) == [0, 1] and not any(store.failures for store in stores)


def test_a_fault_in_a_job_stays_its_own_exception_and_the_other_seeds_are_kept(tmp_path):
    def work(task, seed):
        return Outcome({("ppo", "training"): {"return": 1 / (seed - 1)}})

    index = each_seed(plan("0-2"), work, store=Store(tmp_path, ""))
    assert list(Store(tmp_path, "")) == [0, 2] and "ZeroDivisionError" in Store(tmp_path, "").failures[1].failure
    assert isinstance(index[1].error.__cause__, ZeroDivisionError)
    with pytest.raises(ZeroDivisionError, match="failed for seed 1") as caught:  # no seed is left
        filled(tmp_path, each_seed, plan(1), work)
    assert traceback.extract_tb(caught.tb)[-1].name == "work"


def test_an_entry_holds_whatever_a_component_saves(tmp_path):
    class Mine:
        def save(self, folder):
            (folder / "parts").mkdir()
            (folder / "parts/table.txt").write_text("1 2")

    entry = filled(tmp_path, each_seed, plan(), lambda *_: Outcome(filter=Mine()))[0]
    assert list(entry.files) == ["parts/table.txt"]
    (entry.folder / "parts/table.txt").write_text("1 3")
    assert not Store(tmp_path, "")


def test_a_job_is_redone_for_an_edit_to_its_own_components_only(tmp_path, monkeypatch):
    def run(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.py").write_text(text)
        refresh()
        done.clear()
        jobs = [plan().job(work, (name, 0), uses=[name]) for name in ("walker", "runner")]
        Store(tmp_path / "runs", "").map(jobs, Backend(1))
        return done

    def work(task, method, seed):
        done.append(method)
        return Outcome()

    done = []
    monkeypatch.syspath_prepend(tmp_path)
    assert run(walker="import gait", runner="", gait="PACE = 1") == ["walker", "runner"]
    assert run(gait="PACE = 1  # slow") == []
    assert run(gait="PACE = 2") == ["walker"]
    assert run(runner="PACE = 2") == ["runner"]


def test_shards_give_the_episodes_and_the_worst_steps_of_one_batch(stages, monkeypatch):
    env, shield = plan().task.env, stages["online"][1][0].filter.with_threshold(1e-9)
    monkeypatch.setattr(Task, "shard_steps", 30 * env.horizon)
    split = shards.play_in_shards(
        plan().task, Uniform(), shield, 100, lambda played: played, seed=0, purpose="test", keep=7
    )
    assert isinstance(split, Split) and len(split.parts) == 4
    (done,) = fan_out([lambda: split], Backend(1))
    whole = play(env, Uniform(), shield, 100, seed=0, purpose="test", keep=7, worst=True)
    assert done.result.metrics == whole.metrics and whole.metrics["violations"] > 7
    pd.testing.assert_frame_equal(done.result.episodes, whole.episodes)
    pd.testing.assert_frame_equal(done.result.steps, whole.steps)


def test_a_failed_fit_is_reported_only_while_a_method_uses_its_filter(tmp_path):
    few = {"demonstrations": {"count": 3}}
    demos = filled(tmp_path / "demos", collect_demonstrations, plan(**few))
    with pytest.raises(HandrailError, match="Too few"):
        train_transformer(plan(**few), demos, store=(weights := Store(tmp_path / "weights", "transformer_training")))
    assert [record.name for record in plan(**few).failed(demos, weights)] == ["weights/0"]
    assert not plan(**few, methods=["ppo_count_table"]).failed(demos, weights)


def test_a_new_line_in_a_registry_makes_nothing_stale_and_a_changed_one_only_its_own_jobs(monkeypatch):
    def origins():
        planned = plan()
        return [planned.origin(settings=["agents.ppo", f"filters.{name}"], uses=[play]) for name in ("st", "mlp")]

    before, edited = origins(), {path: text + b"\nMORE = 1" for path, text in fingerprint.OWN_SOURCE.items()}
    listing = {path: text for path, text in edited.items() if path.stem == "__init__"}
    monkeypatch.setattr(fingerprint, "_modules", {})
    monkeypatch.setattr(fingerprint, "OWN_SOURCE", fingerprint.OWN_SOURCE | listing)
    assert origins() == before
    monkeypatch.setitem(FILTERS.built_in, "mlp", FILTERS.line("behaviour_cloning"))
    assert [now == then for now, then in zip(origins(), before, strict=True)] == [True, False]
    monkeypatch.setattr(fingerprint, "_modules", {})
    monkeypatch.setattr(fingerprint, "OWN_SOURCE", edited)
    assert origins()[0] != before[0]


class Planner(Agent):
    class Settings(AgentConfig):
        simulator: str


def test_only_an_environments_simulator_is_left_out_of_its_settings():
    def made_with(name):
        agents = {"mine": {"type": f"{__name__}:Planner", "steps": 1, "simulator": name}}
        planned = plan(env={"type": "glucose", "simulator": name}, agents=agents)
        return planned.origin(settings=["agents.mine"], uses=[]).settings

    ours, theirs = made_with("handrail"), made_with("simglucose")
    assert ours["env"] == theirs["env"] and ours["agents.mine"] != theirs["agents.mine"]
