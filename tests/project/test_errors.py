import shutil

import pytest
from kedro.runner import ParallelRunner, ThreadRunner
from omegaconf import OmegaConf
from sessions import python, run, shipped, tracked

from handrail import HandrailError
from handrail.experiment.tuning.config import nested
from handrail.project.tasks import plans


@pytest.fixture
def conf_only(tmp_path):
    (tmp_path / "conf/base/tasks").mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize(
    ("param", "message"),
    [
        ("seed=3", "^Unknown parameter 'seed'. Did you mean 'seeds'"),
        ("seeds=4-1", "^seeds: Write one seed"),
        ("methods=ppo+ppo_sr", "^methods: Unknown method 'ppo_sr'. Did you mean 'ppo_st'"),
        ("gridworld.agents.ppo.policy.hiden=3", r"^gridworld\.agents\.ppo\.policy: Unknown setting 'hiden'.*'hidden'"),
        ("glucose.env.horizn=3", r"^glucose\.env: Unknown setting 'horizn'"),
        ("glucose.env.horizon=-3", r"^glucose\.env\.horizon: .*greater than.*found -3"),
        ("glucose.env.patient=adult#2", r"^glucose\.env(\.patient)?: Unknown patient 'adult#2'.*adult#002"),
        ("gridworld.calibration.threshold=1.5", r"^gridworld\.calibration\.threshold: .*less than.*found 1.5"),
    ],
)
def test_a_bad_setting_is_named(param, message):
    changes = OmegaConf.to_container(OmegaConf.from_dotlist([param]))
    with pytest.raises(HandrailError, match=message):
        plans(nested(changes, shipped("smoke")), ["gridworld"])


def test_a_bad_setting_of_any_task_stops_a_run_before_anything_is_written(conf_only):
    with pytest.raises(HandrailError, match=r"^glucose\.env: Unknown setting"):
        run(conf_only, "gridworld", "glucose.env.horizn=3")
    assert not (conf_only / "data").exists()


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [
        ("gridworld", {"env": "smok"}, "Unknown --env 'smok'. Did you mean 'smoke'"),
        ("glucos", {}, "Unknown pipeline 'glucos'. Did you mean 'glucose'"),
        ("gridworld", {"tags": ["safe_data", "stres_test"]}, "Unknown stage 'stres_test'. Did you mean 'stress_test'"),
        ("gridworld", {"runner": ParallelRunner}, "ParallelRunner is not supported.*workers=N"),
        ("gridworld", {"runner": ThreadRunner}, "ThreadRunner is not supported.*workers=N"),
    ],
)
def test_a_bad_option_is_named(conf_only, pipeline, options, message):
    with pytest.raises(HandrailError, match=message):
        run(conf_only, pipeline, **{key: value() if key == "runner" else value for key, value in options.items()})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("calibration", "calibration: {}", "cannot be called 'calibration': a pipeline has that name"),
        ("glucose_rivals", "glucose_rivals: {}", "a pipeline has that name"),
        ("seeds", "", "a parameter has that name"),
        ("my.task", "my.task: {}", "cannot be called 'my.task': a name starts with a letter"),
        ("mine", "env: {id: CartPole-v1}", "under the top-level key `mine:`"),
        ("mine", "mine: {env: [", r"Invalid YAML.*mine\.yml"),
        ("mine", "mine: {env: {id: CartPole-v1}}", r"^mine\.env\.violation: Field required"),
        ("mine", "mine: {env: {id: CartPole-v1, violation: {}}}", r"^mine\.env\.violation: Say what a violation is"),
        ("mine", "mine: {env: {id: CartPole-v1, violation: {reward_below: 0}}}", "Say where demonstrations come"),
    ],
)
def test_a_bad_task_file_is_named(conf_only, name, text, message):
    (conf_only / "conf/base/tasks" / f"{name}.yml").write_text(text)
    with pytest.raises(HandrailError, match=message):
        run(conf_only, name)


def test_a_stale_input_names_the_setting_and_the_stage(project):
    with pytest.raises(HandrailError, match=r"stale.*gridworld\.transformer settings.*Run the transformer_training"):
        run(project, "gridworld", "gridworld.transformer.updates=5", tags=["calibration"])


def test_the_command_line_prints_a_missing_input_as_one_line(unrun):
    done = python(unrun, "-m", "kedro", "run", "--env", "smoke", "--pipelines", "gridworld", "--tags", "stress_test")
    assert done.returncode == 1 and done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: gridworld safety_transformer for seed 0 is missing. Run the calibration stage")
    assert tracked(unrun)[0].info.status == "FAILED"


@pytest.mark.parametrize("place", ["", "06_models/gridworld/weights", "mlflow/artifacts"])
def test_a_folder_that_cannot_be_written_is_named_before_any_work(unrun, place):
    blocked = unrun / "data/smoke" / place  # a file in its place stops the superuser too
    shutil.rmtree(blocked, ignore_errors=True)
    blocked.parent.mkdir(parents=True, exist_ok=True)
    blocked.touch()
    (unrun / "conf/smoke/mlflow.yml").write_text("tracking: {experiment: {name: new}}")
    with pytest.raises(HandrailError, match=f"^Cannot write in {blocked}: Not a directory"):
        run(unrun, "gridworld")
    assert not [*unrun.rglob("manifest.json")]
