"""One task's records in MLflow: a nested run for each method and seed, with its metrics, curves and model."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import Metric, Param, Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH
from pydantic import BaseModel

from handrail.experiment.plan import BasePlan
from handrail.project import models
from handrail.runs.entries import Entry, seed_of
from handrail.runs.fingerprint import digest

_FILTER = "safety_transformer"
_CURVE_POINTS = 200  # the entry's own tables keep every point


class Logbook:
    def __init__(self, parent: Run, plan: BasePlan) -> None:
        self._client, self._parent, self._task = mlflow.MlflowClient(), parent.info, plan.name
        self._experiment = self._client.get_experiment(parent.info.experiment_id)
        self._settings = dict(_flattened(plan.task))
        self._runs: dict[tuple[str, int], str] = {}

    def close_killed_runs(self, place: str) -> None:
        """Runs of a task in one place take turns, so an earlier one that is still open was killed."""
        tag, value = f"place.{self._task}", digest(place)
        query = f"tags.`{tag}` = '{value}' and attributes.status = 'RUNNING'"
        for run in self._client.search_runs([self._experiment.experiment_id], query):
            if run.info.run_id != self._parent.run_id:  # the user may have opened it, for several sessions
                self._client.set_terminated(run.info.run_id, "KILLED")
        self._client.set_tag(self._parent.run_id, tag, value)

    def log_settings(self) -> None:
        """Every setting of the task, the defaults included."""
        params = [Param(valid_key(f"{self._task}.{key}"), value) for key, value in self._settings.items()]
        self._client.log_batch(self._parent.run_id, params=params)

    def log_files(self, path: Path, root: Path) -> None:
        """A file, or those of a folder, at their place under `root`."""
        for file in filter(Path.is_file, [path, *path.rglob("[!.]*")]):
            self._client.log_artifact(self._parent.run_id, str(file), file.parent.relative_to(root).as_posix())

    def log_entry(self, entry: Entry) -> None:
        """Log it, unless a run of the experiment holds it already. Either way its model takes the seed's alias."""
        store, seed = entry.name.split("/")[0], seed_of(entry.key)
        owner = _owner(entry)
        has_model = store == _FILTER or any(name in entry.files for name in models.POLICIES)
        model = _model_name(f"{self._experiment.name}.{self._task}.{owner}") if has_model else None
        marker = valid_key(f"entry.{entry.name}")
        query = f"tags.task = '{self._task}' and tags.`{marker}` = '{entry.digest}'"
        found = self._client.search_runs([self._experiment.experiment_id], query, max_results=1)
        run_id = found[0].info.run_id if found else self._log_new(entry, owner, model, marker)
        if model:
            for version in self._client.search_model_versions(f"run_id = '{run_id}'"):
                self._client.set_registered_model_alias(version.name, f"seed_{seed}", version.version)

    def log_failure(self, record: Entry) -> None:
        if not record.manifest["skipped"]:
            run_id = self._run(_owner(record), seed_of(record.key))
            self._client.set_tag(
                run_id, valid_key(f"failure.{record.name}"), str(record.failure)[-MAX_PARAM_VAL_LENGTH:]
            )
            self._client.set_terminated(run_id, "FAILED")

    def _log_new(self, entry: Entry, owner: str, model: str | None, marker: str) -> str | None:
        seed, now = seed_of(entry.key), int(1000 * time.time())
        batches: dict[str, list[Metric]] = {}
        for method, _, phase, metric, value in entry.metrics.itertuples(index=False):
            batches.setdefault(method, []).append(Metric(valid_key(f"{phase}/{metric}"), value, now, 0))
        curves = [Metric(valid_key(name), value, now, step) for name, step, value in _curve_points(entry)]
        if curves or model:
            batches.setdefault(owner, []).extend(curves)
        run_id = None
        for method, metrics in batches.items():
            run_id = self._run(method, seed)
            self._client.log_batch(run_id, metrics)
        if model:
            with mlflow.start_run(run_id := self._run(owner, seed), nested=True):
                logged = models.log(entry.folder)
            if not self._client.search_registered_models(f'name = "{model}"'):
                self._client.create_registered_model(model)
            tags = {"seed": seed}
            self._client.create_model_version(model, logged.model_uri, run_id, tags, model_id=logged.model_id)
        if run_id:  # last, so that an entry that was logged in part is logged again
            self._client.set_tag(run_id, marker, entry.digest)
        return run_id

    def _run(self, method: str, seed: int) -> str:
        if (method, seed) not in self._runs:
            identity = {"task": self._task, "method": method, "seed": str(seed)}
            tags = {**identity, MLFLOW_PARENT_RUN_ID: self._parent.run_id}
            run = self._client.create_run(self._parent.experiment_id, tags=tags, run_name="/".join(identity.values()))
            params = [Param(valid_key(key), value) for key, value in (identity | self._settings).items()]
            self._client.log_batch(run.info.run_id, params=params)
            self._client.set_terminated(run.info.run_id)  # its work is stored before it is logged
            self._runs[method, seed] = run.info.run_id
        return self._runs[method, seed]


def _owner(entry: Entry) -> str:
    return _FILTER if isinstance(entry.key, int) else entry.key[0]


def valid_key(key: str) -> str:
    """As MLflow takes the name of a metric, a parameter or a tag: few signs, and nothing that reads as another path."""
    parts = re.sub(r"[^\w/. -]", "_", key).split("/")
    return _at_most(MAX_ENTITY_KEY_LENGTH, "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts))


def _model_name(name: str) -> str:
    """Without what MLflow refuses in one, or what would break a query or a `models:/` address."""
    return _at_most(MAX_ENTITY_KEY_LENGTH, re.sub(r'[/:?"\\]|^\.', "_", name))


def _at_most(length: int, name: str) -> str:
    return name if len(name) <= length else f"{name[: length - 17]}_{digest(name)}"


def _flattened(config: BaseModel, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys and their values as text. A mapping stays one value, since MLflow may refuse a user's keys."""
    plain = config.model_dump(mode="json")
    for name, value in config:
        if isinstance(value, BaseModel):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, (value if isinstance(value, str) else json.dumps(plain[name]))[:MAX_PARAM_VAL_LENGTH]


def _curves(entry: Entry) -> Iterator[pd.DataFrame]:
    """Tables whose first column counts the filter's updates or the agent's steps."""
    yield from (entry.table(name) for name in ("curve", "updates") if name in entry.tables)
    if {"episodes", "updates"} <= set(entry.tables):
        episodes = entry.table("episodes")
        points = pd.DataFrame(
            {
                "steps": episodes.steps.cumsum(),
                "return": episodes["return"].where(episodes.finished),
                "cumulative_violations": episodes.violations.cumsum(),
            }
        )
        stretch = np.arange(len(points)) * _CURVE_POINTS // len(points)
        yield points.groupby(stretch).agg({"steps": "last", "return": "mean", "cumulative_violations": "last"})


def _curve_points(entry: Entry) -> Iterator[tuple[str, int, float]]:
    for table in _curves(entry):
        shown = table.iloc[np.linspace(0, len(table) - 1, min(len(table), _CURVE_POINTS)).round().astype(int)]
        for step, name, value in shown.melt(table.columns[0]).dropna().itertuples(index=False):
            yield f"curve/{name}", int(step), float(value)
