"""Runs on a real Dask scheduler and two workers, each a process in an empty folder, and a real MLflow server."""

import json
import shutil
import sys
import threading
import traceback
from functools import partial
from pathlib import Path

import calls
import own_envs
import pandas as pd
import pytest
import yaml
from mlflow import MlflowClient
from sessions import followed, results, run

import handrail
from benchmarks.projects import digests
from benchmarks.servers import dask_cluster, free_port, mlflow_server, wait_until
from handrail import HandrailError
from handrail.runs import parallel, remote
from handrail.runs.parallel import check_backend, fan_out
from handrail.runs.pool import Backend
from handrail.runs.remote import SOURCE, Belongings, objection
from handrail.runs.store import Store


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster, []


@pytest.fixture
def dask(running):
    """With two live workers, which are in its `workers`."""
    cluster, workers = running
    workers[:] = [worker for worker in workers if worker.poll() is None]
    workers += cluster.add_workers(2 - len(workers))
    cluster.workers = workers
    return cluster


def test_a_run_on_a_cluster_stores_the_files_of_a_local_one_and_logs_to_a_server(dask, unrun, smoke_project, tmp_path):
    with mlflow_server(tmp_path) as uri:
        (unrun / "conf/smoke/mlflow.yml").write_text(yaml.dump({"server": {"mlflow_tracking_uri": uri}}))
        run(unrun, "gridworld", f"scheduler={dask.address}", "workers=null")
        server = MlflowClient(uri, uri)
        experiment = server.get_experiment_by_name("handrail-smoke").experiment_id
        runs = {run.info.run_name: run for run in server.search_runs([experiment])}
        report = Path(server.download_artifacts(runs["gridworld"].info.run_id, "gridworld/report.html", tmp_path))
        linked = [json.loads(model.tags["mlflow.modelVersions"]) for model in server.search_logged_models([experiment])]
        described = [model.name for model in server.search_registered_models() if "`gridworld`" in model.description]
        assert sorted(link["name"] for (link,) in linked) == sorted(described) and len(described) == 4
        stored = handrail.load(unrun / "data/smoke/06_models/gridworld/safety_transformer/0")
        assert followed(server, "gridworld.safety_transformer").get_raw_model().threshold == stored.threshold
    assert digests(unrun, "gridworld") == digests(smoke_project, "gridworld") != {}
    made = dask.ask(lambda dask_worker: dask_worker.state.executed_count).values()
    assert min(made) > 0 and sum(made) >= len(digests(unrun, "gridworld"))
    steps = results(unrun, "gridworld").query("method == 'reinforce_st' and phase == 'training' and metric == 'steps'")
    assert runs["gridworld/reinforce_st/0"].data.metrics["training/steps"] == steps.value.item()
    assert report.read_bytes() == (unrun / "data/smoke/08_reporting/gridworld/report.html").read_bytes()


def test_a_study_on_a_cluster_has_the_trials_of_a_local_one(dask, unrun):
    params, table = ["methods=reinforce_st", "gridworld.tuning.seeds=100"], "08_reporting/gridworld/tuning/trials.csv"
    run(unrun, "gridworld_tuning", *params)
    local = pd.read_csv(unrun / "data/smoke" / table)
    shutil.rmtree(unrun / "data/smoke/07_model_output")
    assert len(run(unrun, "gridworld_tuning", *params, f"scheduler={dask.address}", "workers=null")) == len(local) == 5
    pd.testing.assert_frame_equal(pd.read_csv(unrun / "data/smoke" / table), local)


def test_a_worker_reads_a_copy_of_its_inputs_and_failures_splits_and_warnings_come_back(dask, smoke_project, caplog):
    entry = Store(smoke_project / "data/smoke/06_models/gridworld/safety_transformer", "")[0]
    given = [partial(calls.look_at, entry), partial(calls.square, 13), partial(calls.squares, 1, 2, 3)]
    backend = Backend(scheduler=dask.address, modules={"calls": Path(calls.__file__)})
    (folder, cwd, *rest), failure, squares = (done.result for done in sorted(fan_out(given, backend)))
    assert rest == [1, entry.filter.threshold.value] and not folder.is_relative_to(smoke_project) and cwd != Path.cwd()
    assert type(failure) is ZeroDivisionError and squares == [1, 4, 9]
    assert traceback.extract_tb(failure.__traceback__)[-1].name == "square"
    assert "Looking at safety_transformer/0" in caplog.text


def add_own_task(project, log):
    """Its environment is in a module that imports another, and its demonstrations are a file."""
    (project / "mine.py").write_text(
        "import gymnasium, my_parts\ngymnasium.register('Mine-v0', 'mine:Mine')\n"
        "class Mine(my_parts.Ledge):\n  def step(self, action):\n    import my_late\n    return super().step(action)"
    )
    (project / "my_late.py").touch()
    source = Path(own_envs.__file__).read_text()
    (project / "my_parts.py").write_text(source[: source.index("gymnasium.register")])
    steps = [{"episode": i // 6, "step": i % 6, "obs_0": i % 2, "obs_1": 0.01 * i, "action": 0.1} for i in range(60)]
    pd.DataFrame(steps).to_csv(project / "log.csv", index=False)
    env = {"id": "mine:Mine-v0", "horizon": 6, "violation": {"info_key": "cost"}}
    task = {"env": env, "demonstrations": {"file": log}, "agents": {"ppo": {"steps": 100}}, "methods": ["ppo"]}
    (project / "conf/base/tasks/own.yml").write_text(yaml.dump({"own": task}))


def test_the_users_modules_and_logs_are_sent_to_the_workers(dask, unrun):
    add_own_task(unrun, "log.csv")
    try:
        stored = run(unrun, "own", f"scheduler={dask.address}", tags=["safe_data", "rl_training"])
    finally:
        del sys.modules["mine"], sys.modules["my_parts"], sys.modules["my_late"]
    assert stored == {"demonstrations/0", "training_runs/ppo/0"}


def test_a_file_that_is_not_sent_must_be_the_same_on_every_worker(dask, tmp_path):
    (log := tmp_path / "log.csv").write_text("here")
    belongings = Belongings.of([log], {"yaml": Path(yaml.__file__)})
    assert not belongings.sent and set(belongings.expected) == {log, "yaml"}
    assert set(dask.ask(partial(objection, SOURCE, belongings.expected)).values()) == {None}
    log.write_text("there")
    assert all(f"lacks {log}" in why for why in dask.ask(partial(objection, SOURCE, belongings.expected)).values())
    assert "lacks the module absent.envs" in objection(SOURCE, {"absent.envs": ""})


def test_the_job_of_a_killed_worker_goes_on_from_its_checkpoint_on_another(
    dask, project, tmp_path, caplog, monkeypatch
):
    params = "methods=ppo_st", "gridworld.agents.ppo.steps=100000"
    expected = shutil.copytree(project, tmp_path / "expected")
    run(expected, "gridworld", *params, tags=["rl_training"])
    folder = project / "data/smoke/06_models/gridworld/training_runs/ppo_st/.checkpoints-0"

    def holders():
        scratch = {worker: Path(f"/proc/{worker.pid}/cwd").resolve() for worker in dask.workers if not worker.poll()}
        return [worker for worker, cwd in scratch.items() if "dask-scratch-space" in cwd.parts]

    def kill():
        wait_until(lambda: list(folder.glob("[!.]*")))
        holders()[0].kill()

    sent, read = [], remote._read
    monkeypatch.setattr(remote, "_read", lambda *files: sent.append(read(*files)) or sent[-1])
    (killer := threading.Thread(target=kill)).start()
    run(project, "gridworld", *params, f"scheduler={dask.address}", "checkpoint_seconds=0", tags=["rl_training"])
    killer.join()
    assert "A worker died" in caplog.text and "afresh" not in caplog.text
    assert [name for files in sent for name in files if name.endswith("-0.safetensors")]
    assert digests(project, "gridworld") == digests(expected, "gridworld") and not folder.exists()


def test_a_worker_with_other_source_code_is_refused(dask, tmp_path):
    copy = shutil.copytree(Path(handrail.__file__).parent, tmp_path / "handrail")
    with (copy / "agents/ppo.py").open("a") as file:
        file.write("# edited\n")
    (stranger,) = dask.add_workers(1, PYTHONPATH=str(tmp_path))
    with pytest.raises(HandrailError, match=r"worker tcp://127\.0\.0\.1:\d+ has other Handrail source code"):
        check_backend(Backend(scheduler=dask.address))
    stranger.kill()


def test_a_missing_scheduler_worker_or_package_is_named_before_any_work(unrun, tmp_path, monkeypatch):
    def refused(address, message):
        with pytest.raises(HandrailError, match=message):
            run(unrun, "gridworld", f"scheduler={address}", "scheduler_wait_seconds=1")

    refused("cluster", "^scheduler: Write the address")
    refused(f"tcp://127.0.0.1:{free_port()}", "^Cannot reach a Dask scheduler")
    with dask_cluster(tmp_path) as empty:
        refused(empty.address, "has no workers. Start some")
    monkeypatch.setattr(parallel, "find_spec", lambda name: None)
    refused(empty.address, "its `dask` extra")
    assert not digests(unrun, "gridworld")
