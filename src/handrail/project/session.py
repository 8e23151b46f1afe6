"""A Kedro session that works in any folder, refuses a bad request before it starts, and words users' errors."""

import sys
import warnings
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from typing import Any

import mlflow
from kedro.config import AbstractConfigLoader
from kedro.framework.context import KedroContext
from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession
from kedro.runner import AbstractRunner, ParallelRunner, SequentialRunner, ThreadRunner
from mlflow.exceptions import MlflowException
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError
from yaml import YAMLError

from handrail.core.errors import HandrailError, unknown
from handrail.project.disk import explanation, no_traceback_for_room, sole_run
from handrail.project.folders import conf_of, is_conf, packaged_conf
from handrail.project.runner import OverlappingRunner
from handrail.project.tasks import UserError, plans, session_conf
from handrail.runs.fingerprint import refresh
from handrail.runs.processes import dismiss_idle

with warnings.catch_warnings(record=True):  # MLflow warns of a class of the plugin's, past any filter
    from kedro_mlflow.framework.hooks import mlflow_hook


class Session(KedroSession):
    def __init__(self, *args: Any, conf_source: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._conf = Path(conf_source).resolve() if conf_source else conf_of(self._project_path)
        if not is_conf(self._conf):
            raise UserError(f"{self._conf} has no folder `base`. `handrail init` lays one out.")
        self._conf_source = str(self._conf)
        self._checked: dict[str, Any] = {}  # the run uses the settings that were checked, and reads them once
        session_conf.set(self._conf)
        pipelines.configure("handrail.pipeline_registry")  # forgets the tasks of an earlier session's folder
        mlflow_hook.run_id = None  # kedro-mlflow would reopen that session's run
        if str(self._project_path) not in sys.path:
            sys.path.insert(0, str(self._project_path))  # for the user's modules; workers inherit it

    def _get_config_loader(self) -> AbstractConfigLoader:
        folders = [*self._conf.glob("[!.]*/"), *packaged_conf().glob("[!.]*/")]
        envs = sorted({"local", *(folder.name for folder in folders)})
        env = self.store.get("env") or "local"
        if env not in envs:
            raise UserError(f"{unknown('--env', env, envs)} Each is a folder in {self._conf}.")
        loader = super()._get_config_loader()
        loader.update(self._checked)
        return loader

    def load_context(self) -> KedroContext:
        try:
            return super().load_context()
        except (MlflowException, ValidationError) as error:
            raise UserError(f"Cannot use the MLflow store that mlflow.yml sets up: {error}") from error
        except HandrailError as error:
            raise UserError(str(error)) from error

    def run(  # type: ignore[override]
        self,
        *,
        pipeline_names: list[str] | None = None,
        tags: Iterable[str] | None = None,
        runner: AbstractRunner | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        users_run = mlflow.active_run()
        if refresh():
            dismiss_idle()  # they hold the modules as they were
        try:
            tasks = self._check(pipeline_names or ["__default__"], tags or (), runner)
            if runner is None or type(runner) is SequentialRunner:
                runner = OverlappingRunner(is_async=bool(runner and runner._is_async))
            # A task's relative paths start where the catalog's do.
            with chdir(self._project_path), sole_run(self._data_root(), tasks), no_traceback_for_room(self._data_root):
                return super().run(pipeline_names=pipeline_names, tags=tags, runner=runner, **options)
        except KeyboardInterrupt:
            mlflow.end_run("KILLED")  # left open, it would be marked finished on exit
            raise
        except Exception as error:
            if not users_run:
                mlflow.end_run("FAILED")  # kedro-mlflow leaves it open if a hook refuses the run
            if message := explanation(error, self._data_root):
                raise UserError(message) from error
            raise

    def _check(self, names: list[str], tags: Iterable[str], runner: AbstractRunner | None) -> set[str]:
        """Returns the tasks that the pipelines belong to."""
        if isinstance(runner, ParallelRunner | ThreadRunner):
            raise HandrailError(
                f"{type(runner).__name__} is not supported: each node already spreads its methods and seeds over "
                "the cores, and MLflow is written from one thread. Leave --runner out, and set --params workers=N "
                "or scheduler=tcp://host:port."
            )
        try:
            parameters = self._checked["parameters"] = self._get_config_loader()["parameters"]
        except UserError:
            raise
        except (YAMLError, OmegaConfBaseException, ValueError, TypeError) as error:
            raise HandrailError(f"Cannot read the settings in {self._conf}: {error}") from error
        for name in names:
            if name not in pipelines:
                raise HandrailError(unknown("pipeline", name, sorted(pipelines.keys() - {"__default__"})))
        nodes = [node for name in names for node in pipelines[name].nodes]
        stages = sorted({tag for node in nodes for tag in node.tags})
        for tag in tags:
            if tag not in stages:
                raise HandrailError(unknown("stage", tag, stages))
        return set(plans(parameters, {str(node.namespace) for node in nodes}))

    def _data_root(self) -> Path:
        return self._project_path / self._get_config_loader()["globals"]["data_root"]
