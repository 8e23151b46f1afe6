"""What MLflow's pages say of the experiment, each run and each model, in Markdown."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from handrail.core.methods import TRANSFORMER, Method
from handrail.experiment import sweep
from handrail.filters import FILTERS
from handrail.filters.base import FILE, FilterSpec
from handrail.learning.snapshot import Snapshot
from handrail.reporting.wording import name, number, speak_of
from handrail.runs.entries import Entry

ST = "safety_transformer"
_VIEW = "methods"
_COMPARED = (
    "training/violations",
    "evaluation/return",
    "evaluation/violations",
    "evaluation_shielded/violations",
    "stress/violations",
)
_ST_DOES = "It learns from safe demonstrations alone, and allows what they make likely, given the episode so far."
Phases = Mapping[str, Mapping[str, float]]  # metrics, by phase


def runs_page(experiment: str) -> str:
    """An experiment's own address opens a page for language models."""
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_VIEW}"


def of_experiment(experiment: str) -> dict[str, str]:
    """Its tags: a description, and a view of the table of runs."""
    metrics = {f"metrics.`{key}`": 30 + 7 * len(key) for key in _COMPARED}
    widths = {"attributes.`Run Name`": 290} | metrics
    view = {"selectedColumns": list(metrics), "columnOrder": list(widths), "columnWidths": widths}
    return {
        MLFLOW_RUN_NOTE: (
            f"Safe reinforcement learning with Handrail. [Compare the methods]({runs_page(experiment)}), or see the "
            "[filters and policies](#/models). Each method has a run, named `task/method/seed`. A run that is named "
            "after its tasks or pipelines holds the reports."
        ),
        f"mlflow.sharedViewState.{_VIEW}": json.dumps(view),
    }


def of_pipeline(tasks: Mapping[str, Iterable[str]], seeds: str, experiment: str) -> str:
    """`tasks` has the stages that were run of each."""
    listed = "".join(f"- `{task}`: {', '.join(f'`{stage}`' for stage in stages)}\n" for task, stages in tasks.items())
    return (
        f"One run of Handrail's pipelines. Seeds: {seeds}. Stages:\n\n{listed}\n"
        "Its Artifacts hold each task's `report.html`, tables and figures, if it made them. Its parameters are every "
        f"setting. The metrics and models are in [each method's own run]({runs_page(experiment)})."
    )


@dataclass(frozen=True)
class Subject:
    """One method of a task, with one seed."""

    task: str
    settings: Any
    label: str  # the method, as results.csv or sweep.csv has it
    seed: int
    swept: bool = False

    @property
    def method(self) -> Method:
        read = getattr(self.settings, "method", Method)
        return read(sweep.unswept(self.label)[0] if self.swept else self.label)

    @property
    def is_agent(self) -> bool:
        return self.method.agent in dict(getattr(self.settings, "agents", ()))

    def __str__(self) -> str:
        speak_of(self.settings)
        method = self.method
        who = name(method.agent)
        kind = "the Safety Transformer" if method.filter == TRANSFORMER else f"the filter `{method.filter}`"
        if self.label in dict(getattr(self.settings, "filters", ())):
            return f"The fit of the filter `{self.label}`"
        if not self.is_agent:
            return f"The stress test's driver “{who}”, which seeks violations under {kind}" if method.filter else who
        if method.offline:
            return f"{who}, trained on the demonstrations alone"
        own = self.settings.agent(method.name).agent_class.has_filter
        under = f"under {kind}" if method.filter else "with its own filter" if own else "with no filter"
        limit = f" and a cost limit of {sweep.unswept(self.label)[1]:g}" if self.swept else ""
        return f"{who}, trained {'from a clone of the demonstrations ' * method.warm}{under}{limit}"


def of_run(subject: Subject, phases: Phases, pipeline_page: str) -> str:
    played = "".join(f"- `{phase}`: {_counted(totals)}.\n" for phase, totals in phases.items() if totals.get("steps"))
    return (
        f"{subject}. Task `{subject.task}`, seed {subject.seed}.\n\n{played}\n"
        "A metric is named `phase/metric`. A violation is an unsafe step. `evaluation` is a final policy alone, and "
        "`evaluation_shielded` the same under the task's filter. "
        f"The report is an artifact of the [pipeline's run]({pipeline_page})."
    )


def of_trial(task: str, method: str, state: str) -> str:
    return (
        f"One set of values that tuning tried for `{method}` on the task `{task}`, with seeds that no report uses. "
        f"Its state: {state}. Its parameters are the values, and `tuning/score` is what the search maximises."
    )


def of_policy(subject: Subject, filters: Sequence[str]) -> str:
    """`filters` names the models that it trained under."""
    behind = " and ".join(f"`{model}`" for model in filters)
    return f"The policy of {subject}. Task `{subject.task}`. It holds no filter" + (
        f", and may be unsafe alone: run it behind {behind}." if behind else "."
    )


def of_filter(subject: Subject, file: Path, *, trained: bool) -> str:
    """It is `trained` if it comes from the run of the subject's agent."""
    variant = f"The filter `{subject.label}`, a variant of the Safety Transformer"
    what = f"{'The Safety Transformer' if subject.label == ST else variant}. {_ST_DOES}"
    if file.name == FILE:
        kind = FILTERS[Snapshot.load(file)[1]["type"]]
        summary = (kind.__doc__ or "").partition("\n\n")[0]
        what = f"The filter `{kind.__name__}`. {shorten(summary, 500)}"
    return f"{what} Task `{subject.task}`." + f" It is as this training left it: {subject}." * trained


def given(entry: Entry, log: Entry | None, file: Path) -> str:
    """What the model in `file` learned from, and what it was told."""
    facts = []
    if log and (logged := _phase(log, "demonstration")):
        safe = f", safe episodes or stretches {number(logged['kept_episodes'])}" if "kept_episodes" in logged else ""
        facts.append(f"The task's log. In its `demonstration` phase: {_counted(logged)}{safe}.")
    if trained := _phase(entry, "training"):
        facts.append(f"Training: {_counted(trained)}.")
    if file.name == FILE:
        spec = FilterSpec.from_data(Snapshot.load(file)[0].state()[0])
        named = shorten(", ".join(f"`{column}`" for column in spec.observations.names if column), 500)
        listed = ", ".join(f"`obs_{column}` from {low:g} to {high:g}" for column, (low, high) in spec.limits.items())
        facts.append(f"Observations of {len(spec.observations):,} columns{f': {named}' * bool(named)}.")
        facts.append(f"Stated limits: {shorten(listed, 1000) or 'none'}.")
    return "".join(f"- {fact}\n" for fact in [*facts, "Settings: the parameters of its source run."])


def public(uri: str) -> str:
    """With no user's name, password or options."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", uri)


def loading(uri: str, model: str, seed: int, *, policy: bool) -> str:
    address = f"models:/{model}@seed_{seed}"
    answer = "its likeliest action" if policy else "the actions that it allows"
    raw = "the policy itself" if policy else "for `handrail.ShieldedEnv`"
    return (
        f"With Handrail installed, this loads the version that seed {seed} last used:\n\n```python\n"
        'import os\n\nos.environ["DO_NOT_TRACK"] = "1"  # MLflow\'s telemetry\nimport mlflow\n\n'
        f"mlflow.set_tracking_uri({public(uri)!r})\nmodel = mlflow.pyfunc.load_model({address!r})\n```\n\n"
        "`model.predict(table)` takes logged steps, with the columns `episode`, `step`, `obs_0`, `obs_1`, … and the "
        f"action, and gives {answer} at each. `model.get_raw_model()` is {raw}."
    )


def _phase(entry: Entry, phase: str) -> dict[str, float]:
    return {metric: value for _, found, metric, value in entry.manifest["metrics"] if found == phase}


def _counted(totals: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {number(totals[key])}" for key in ("episodes", "steps", "violations") if key in totals)
