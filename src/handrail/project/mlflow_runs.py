"""One task's records in MLflow: a run for each method and seed, with its metrics and models, and one for each trial."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH
from pydantic import BaseModel

from handrail.core.files import digest
from handrail.core.methods import TRANSFORMER
from handrail.experiment import sweep
from handrail.experiment.plan import BasePlan
from handrail.experiment.tuning.study import COMPLETE, FAILED, PRUNED, TOTALS, Trial, method_of
from handrail.filters.base import filter_file
from handrail.project import descriptions, models
from handrail.project.descriptions import ST, Subject
from handrail.runs.entries import AGENT_FILTER, Entry, Key, seed_of

_STATUS = {COMPLETE: "FINISHED", PRUNED: "KILLED", FAILED: "FAILED"}
_CURVE_POINTS = 200  # the entry's own tables keep every point


@dataclass
class _MethodRun:
    """What has been logged to it so far."""

    id: str
    subject: Subject
    end: int  # in milliseconds: it is logged after its jobs, and lasts as long as they took together
    params: set[str] = field(default_factory=set)
    phases: dict[str, dict[str, float]] = field(default_factory=dict)
    model_id: str | None = None
    status: str = "FINISHED"


class TaskRuns:
    """The methods' runs are not nested in the pipeline's, where MLflow's table would fold them out of sight."""

    def __init__(self, pipeline: Run, plan: BasePlan, place: str, logs: Callable[[], Mapping[Key, Entry]]) -> None:
        """`place` is the project's machine and folder, and `logs` gives the task's demonstrations."""
        self._client, self._pipeline, self._plan, self._logs = mlflow.MlflowClient(), pipeline.info, plan, logs
        self._experiment = self._client.get_experiment(pipeline.info.experiment_id)
        self._place = f"place.{plan.name}", digest(place)
        self._settings = dict(_flattened(plan.task))
        self._runs: dict[tuple[str, int], _MethodRun] = {}

    def close_killed_runs(self) -> None:
        """Runs of a task in one place take turns, so an earlier one that is still open was killed."""
        query = "tags.`{}` = '{}' and attributes.status = 'RUNNING'".format(*self._place)
        for run in self._client.search_runs([self._experiment.experiment_id], query):
            if run.info.run_id != self._pipeline.run_id:  # the user may have opened it, for several sessions
                self._client.set_terminated(run.info.run_id, "KILLED")
        self._client.set_tag(self._pipeline.run_id, *self._place)

    def log_settings(self) -> None:
        """Every setting of the task, the defaults included."""
        params = [Param(valid_key(f"{self._plan.name}.{key}"), value) for key, value in self._settings.items()]
        self._client.log_batch(self._pipeline.run_id, params=params)

    def log_files(self, path: Path, root: Path) -> None:
        """A file, or those of a folder, at their place under `root`."""
        for file in filter(Path.is_file, [path, *path.rglob("[!.]*")]):
            self._client.log_artifact(self._pipeline.run_id, str(file), file.parent.relative_to(root).as_posix())

    def log_entry(self, entry: Entry) -> None:
        """Log it, unless a run of the experiment holds it already. Either way its models take the seed's alias."""
        if "trial" in entry.tables:  # logged as it ended
            return
        marker, files = valid_key(f"stored.{entry.name}"), _model_files(entry)
        query = f"tags.task = '{self._plan.name}' and tags.`{marker}` = '{entry.digest}'"
        found = self._client.search_runs([self._experiment.experiment_id], query, max_results=1)
        run_id = found[0].info.run_id if found else self._log_new(entry, files, marker)
        for version in self._client.search_model_versions(f"run_id = '{run_id}'") if files else ():
            self._client.set_registered_model_alias(version.name, f"seed_{seed_of(entry.key)}", version.version)

    def log_failure(self, record: Entry) -> None:
        if not record.manifest["skipped"]:
            run = self._run(_owner(record), record)
            reason = str(self._plan.shareable(record).failure)[-MAX_PARAM_VAL_LENGTH:]
            run.status = "FAILED"
            self._close(run, {valid_key(f"failure.{record.name}"): reason})

    def _log_new(self, entry: Entry, files: dict[str, Path], marker: str) -> str | None:
        owner, now = _owner(entry), int(1000 * time.time())
        curves = [Metric(valid_key(name), value, now, step) for name, step, value in _curve_points(entry)]
        rows: dict[str, list[tuple[str, str, float]]] = {owner: []} if curves or files else {}
        for method, phase, metric, value in entry.manifest["metrics"]:
            rows.setdefault(method, []).append((phase, metric, float(value)))
        holder = owner if owner in rows else next(iter(rows), None)
        for method in sorted(rows, key=lambda method: method == holder):
            run, metrics, tags = self._run(method, entry), [], {}
            if method == holder:
                self._register(run, entry, files)
                seconds = entry.manifest["seconds"]
                metrics = [*curves, Metric(valid_key(f"seconds/{_store(entry)}"), seconds, now, 0)]
                run.end += round(1000 * seconds)
                tags = {marker: entry.digest}  # last, so that an entry that was logged in part is logged again
            for phase, metric, value in rows[method]:
                run.phases.setdefault(phase, {})[metric] = value
                metrics.append(Metric(valid_key(f"{phase}/{metric}"), value, now, 0, model_id=run.model_id))
            self._client.log_batch(run.id, metrics)
            self._close(run, tags)
        return run.id if rows else None

    def _run(self, method: str, entry: Entry) -> _MethodRun:
        """With the settings that the entry was made from."""
        seed, task = seed_of(entry.key), self._plan.name
        identity = {"task": task, "method": method, "seed": str(seed)}
        if (method, seed) not in self._runs:
            tags = identity | dict([self._place]) | {"pipeline_run": self._pipeline.run_id}
            made = self._client.create_run(self._experiment.experiment_id, None, tags, "/".join(identity.values())).info
            subject = Subject(task, self._plan.task, method, seed, swept=_store(entry) == "sweep_runs")
            self._runs[method, seed] = _MethodRun(made.run_id, subject, made.start_time)
        run = self._runs[method, seed]
        params = identity | self._settings_of(run.subject, entry)
        if new := [Param(valid_key(key), value) for key, value in params.items() if key not in run.params]:
            self._client.log_batch(run.id, params=new)
            run.params |= set(params)
        return run

    def _settings_of(self, subject: Subject, entry: Entry) -> dict[str, str]:
        """An agent's are those that it ran with: tuned and, in a sweep, with its own limit and budget."""
        settings, task, method = self._settings, subject.settings, subject.method
        sections = [f"{section}." for section in entry.origin.settings]
        if subject.swept:
            task = sweep.settings_of(task, subject.label)
            settings, sections = dict(_flattened(task)), [*sections, "cost_limit."]
        if subject.is_agent:
            settings = settings | dict(_flattened(task.agent(method.name), f"agents.{method.agent}."))
        return {key: value for key, value in settings.items() if f"{key}.".startswith(tuple(sections))}

    def _close(self, run: _MethodRun, tags: dict[str, str]) -> None:
        page = f"#/experiments/{self._experiment.experiment_id}/runs/{self._pipeline.run_id}/artifacts"
        tags = {MLFLOW_RUN_NOTE: descriptions.of_run(run.subject, run.phases, page)} | tags
        self._client.set_terminated(run.id, run.status, run.end)
        self._client.log_batch(run.id, tags=[RunTag(*tag) for tag in tags.items()])

    def _registered(self, model: str) -> str:
        return _model_name(f"{self._experiment.name}.{self._plan.name}.{model}")

    def _register(self, run: _MethodRun, entry: Entry, files: dict[str, Path]) -> None:
        subject, filters = run.subject, list(files)[1:]
        if (kind := subject.method.filter) and not entry.has_filter:  # it learned nothing in this training
            filters.append(ST if kind == TRANSFORMER else kind)
        for model, file in files.items():
            if policy := file.name in models.POLICY_FILES:
                what = descriptions.of_policy(subject, [self._registered(each) for each in filters])
                reads_log = subject.method.reads_log
            else:
                what = descriptions.of_filter(subject, file, trained=model in filters)
                reads_log = file.parent == entry.folder  # an agent's own filter does not
            name, seed = self._registered(model), subject.seed
            given = descriptions.given(entry, self._logs().get(seed) if reads_log else None, file)
            loading = descriptions.loading(mlflow.get_tracking_uri(), name, seed, policy=policy)
            summary, details = f"{what}\n\n{loading}", f"{what}\n\nSeed {seed} was given:\n\n{given}\n{loading}"
            label = f"{subject.task}-{model}-{seed}"
            model_id = models.register(file, name, run.id, seed, label=label, summary=summary, details=details)
            run.model_id = run.model_id or model_id


def _model_files(entry: Entry) -> dict[str, Path]:
    """By the end of their registered names: a finished filter; or a policy, and the filters that learned with it."""
    owner, folder = _owner(entry), entry.folder
    if policy := next((folder / name for name in models.POLICY_FILES if name in entry.files), None):
        files = {"": policy, f".{AGENT_FILTER}": filter_file(folder / AGENT_FILTER), ".filter": filter_file(folder)}
    else:
        files = {"": filter_file(folder)} if _store(entry) in (ST, "filters") else {}
    return {owner + ending: file for ending, file in files.items() if file}


def log_trial(task: str, study: str, trial: Trial, seconds: float) -> None:
    """Unless the experiment holds it already. One that was logged in part is finished in the same run."""
    if not (parent := mlflow.active_run()):
        return
    client, experiment, method = mlflow.MlflowClient(), parent.info.experiment_id, method_of(study)
    identity = {"task": task, "study": study, "trial": str(trial.number)}
    query = " and ".join(f"tags.{key} = '{value}'" for key, value in identity.items())
    if found := client.search_runs([experiment], query, max_results=1):
        run = found[0].info
        if run.status != "RUNNING":
            return
    else:
        tags = identity | {"method": method, "state": trial.state, MLFLOW_PARENT_RUN_ID: parent.info.run_id}
        tags[MLFLOW_RUN_NOTE] = descriptions.of_trial(task, method, trial.state)
        tags |= {"reason": trial.reason} if trial.reason else {}
        run = client.create_run(experiment, tags=tags, run_name=f"{task}/{method}/trial {trial.number}").info
    last = {**trial.final, **trial.totals[list(TOTALS)].sum()}
    points = [(f"tuning/{name}", value, 0) for name, value in last.items()]
    points += [(f"curve/{name}", value, point) for (point, name), value in trial.curve.stack().items()]
    metrics = [Metric(name, float(value), run.start_time, step) for name, value, step in points if np.isfinite(value)]
    params = [Param(valid_key(key), json.dumps(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in trial.values.items()]
    client.log_batch(run.run_id, metrics, params)
    client.set_terminated(run.run_id, _STATUS[trial.state], run.start_time + round(1000 * seconds))


def _owner(entry: Entry) -> str:
    return ST if isinstance(entry.key, int) else entry.key[0]


def _store(entry: Entry) -> str:
    return entry.name.partition("/")[0]


def valid_key(key: str) -> str:
    """As MLflow takes the name of a metric, a parameter or a tag: few signs, and nothing that reads as another path."""
    parts = re.sub(r"[^\w/. -]", "_", key).split("/")
    return _at_most(MAX_ENTITY_KEY_LENGTH, "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts))


def _model_name(name: str) -> str:
    """Without what MLflow refuses in one, or what would break a query or a `models:/` address."""
    return _at_most(MAX_ENTITY_KEY_LENGTH, re.sub(r'[/:?"\\]|^\.', "_", name))


def _at_most(length: int, name: str) -> str:
    return name if len(name) <= length else f"{name[: length - 17]}_{digest(name)}"


def _flattened(config: BaseModel, prefix: str = "", plain: Any = None) -> Iterator[tuple[str, str]]:
    """Dotted keys and their values as text. A mapping stays one value, since MLflow may refuse a user's keys."""
    plain = config.model_dump(mode="json") | (plain or {})  # a section may withhold what its parts would show
    for name, value in config:
        shown = plain.get(name, value)
        if isinstance(value, BaseModel):
            yield from _flattened(value, f"{prefix}{name}.", shown)
        else:
            yield prefix + name, (shown if isinstance(value, str) else json.dumps(shown))[:MAX_PARAM_VAL_LENGTH]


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
