"""Running the Kedro project from a test, in this process: starting the command line costs several seconds."""

import io
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pandas as pd
from kedro.config import OmegaConfigLoader
from kedro.framework.project import configure_project, settings
from mlflow import MlflowClient
from omegaconf import OmegaConf

from benchmarks.projects import KEDRO_RUN
from handrail.project import tasks


def _remembered(function):
    """Each caller gets its own copy of the result."""
    stored = cache(lambda arguments: pickle.dumps(function(*pickle.loads(arguments))))
    return lambda *arguments: pickle.loads(stored(pickle.dumps(arguments)))


def _load(file):
    return _parsed(io.StringIO(file.read() if isinstance(file, io.IOBase) else Path(file).read_text()))


# Every session would parse, merge and check the same settings again, and search for Ibis for each parameter.
_parsed, _merged = _remembered(OmegaConf.load), _remembered(OmegaConfigLoader._soft_merge)
OmegaConf.load = staticmethod(_load)
OmegaConfigLoader._soft_merge = staticmethod(lambda config, env_config, _path: _merged(config, env_config))
tasks.check_idle = _remembered(tasks.check_idle)
sys.modules["ibis"] = None


def session(project, env="smoke", params=(), **options):
    """`params` are written as on the command line, such as "seeds=0-1"."""
    configure_project("handrail")
    values = OmegaConf.to_container(OmegaConf.from_dotlist(["workers=1", *params]))
    return settings.SESSION_CLASS.create(project, env=env, runtime_params=values, **options)


@cache
def shipped(env):
    """The parameters that come with the package. They are shared: change only a copy."""
    with session(Path(__file__).parents[1], env) as opened:
        return opened._get_config_loader()["parameters"]


def run(project, pipeline, *params, env="smoke", **options):
    """Returns the names of the entries that the run stored, such as "training_runs/ppo/0"."""

    def stamps():
        return {path: path.stat().st_mtime_ns for path in project.glob("data/**/manifest.json")}

    before = stamps()
    with session(project, env, params) as opened:
        opened.run(pipeline_names=[pipeline], **options)
    root = project / "data" / (env or "")
    return {
        "/".join(path.relative_to(root).parts[2:-1]) for path, stamp in stamps().items() if before.get(path) != stamp
    }


def python(folder, *arguments):
    """A new process that, like a console script, does not have its working folder on the import path."""
    return subprocess.run([sys.executable, "-P", *arguments], cwd=folder, capture_output=True, text=True)


def results(project, task, env="smoke"):
    return pd.read_csv(project / "data" / (env or "") / "08_reporting" / task / "results.csv")


def client(project, env="smoke"):
    uri = f"sqlite:///{project / 'data' / (env or '') / 'mlflow' / 'mlflow.db'}"
    return MlflowClient(uri, uri)


def followed(store, model):
    """The model that the code in a registered model's description loads."""
    description, found = store.get_model_version_by_alias(f"handrail-smoke.{model}", "seed_0").description, {}
    exec(re.search(r"```python\n(.*?)```", description, re.DOTALL)[1], found)
    return found["model"]


def tracked(project, query="", env="smoke"):
    """MLflow's runs, the newest first."""
    store = client(project, env)
    return store.search_runs([experiment.experiment_id for experiment in store.search_experiments()], query)


def started(project, pipeline, *params, **options):
    """A run of the command line that is under way. Its log is piped."""
    arguments = "--env", "smoke", "--pipelines", pipeline, "--params", ",".join(["workers=1", *params])
    command = [*KEDRO_RUN, *arguments]
    return subprocess.Popen(
        command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
