"""The plan and the stages of a task that studies glucose logs. Without insulin, it fits no filter."""

from copy import copy
from functools import cached_property
from pathlib import Path

from handrail.envs.glucose_logs import stages
from handrail.envs.glucose_logs.config import LogsConfig
from handrail.experiment.plan import BasePlan
from handrail.pipelines.stages import (
    NodeSpec,
    plot_calibration,
    plot_coverage,
    plot_results,
    tabulate_results,
    write_report,
)
from handrail.runs.entries import Entry, Index
from handrail.runs.store import Store


def write_simulated_logs(plan: "LogsPlan", *, store: Store) -> Index:
    """Simulate patients' logs, unless the task has real ones."""
    jobs = [] if plan.task.logs else plan.per_seed(stages.simulate, settings=["logs", "simulated"])
    return store.map(jobs, plan.backend)


def read_and_align(plan: "LogsPlan", simulated: Store, *, store: Store) -> Index:
    """Read the logs, and put glucose, insulin and meals on one clock."""
    jobs = plan.per_seed(stages.prepare, None if plan.task.logs else simulated, settings=["logs", "align", "segments"])
    return store.map(jobs, plan.backend)


def measure_control(plan: "LogsPlan", prepared: Store, *, store: Store) -> Index:
    """Compute each patient's clinical metrics."""
    return store.map(plan.per_seed(stages.measure, prepared), plan.backend)


def fit_forecast(plan: "LogsPlan", prepared: Store, *, store: Store) -> Index:
    """Fit the forecast of low glucose."""
    if not plan.fits(prepared):
        return {}
    jobs = plan.per_seed(stages.fit_forecast, prepared, method=stages.FORECAST, settings=["forecast"])
    return store.map(jobs, plan.backend)


def train_transformer(plan: "LogsPlan", prepared: Store, *, store: Store) -> Index:
    """Train the Safety Transformer on the stretches that are clear of lows."""
    jobs = plan.per_seed(stages.fit_weights, prepared, settings=["transformer"]) if plan.fits(prepared) else []
    return store.map(jobs, plan.backend)


def choose_threshold(plan: "LogsPlan", weights: Store, prepared: Store, *, store: Store) -> Index:
    """Choose the threshold that makes the Safety Transformer a ceiling on doses."""
    jobs = plan.per_seed(stages.calibrate, weights, prepared, settings=["calibration"]) if plan.fits(prepared) else []
    return store.map(jobs, plan.backend)


def replay_held_out_days(plan: "LogsPlan", ceilings: Store, filters: Store, prepared: Store, *, store: Store) -> Index:
    """Replay days that the fits did not see, and count what each filter would have blocked."""
    jobs = []
    for seed in plan.seeds if plan.fits(prepared) else ():
        wanted = (ceilings, seed), (filters, (stages.FORECAST, seed)), (prepared, seed)
        jobs.append(plan.job(stages.replay, seed, *(plan.need(*entry, prepared) for entry in wanted)))
    return store.map(jobs, plan.backend)


_STORES = ["demonstrations", "coverage", "weights", "safety_transformer", "filters", "evaluations"]
LOGS = {
    "safe_data": [
        NodeSpec(write_simulated_logs, [], "simulated_logs"),
        NodeSpec(read_and_align, ["simulated_logs"], "demonstrations"),
    ],
    "dataset_analysis": [
        NodeSpec(measure_control, ["demonstrations"], "coverage"),
        NodeSpec(plot_coverage, ["coverage", "demonstrations"], "coverage_figures"),
    ],
    "transformer_training": [
        NodeSpec(fit_forecast, ["demonstrations"], "filters"),
        NodeSpec(train_transformer, ["demonstrations"], "weights"),
    ],
    "calibration": [
        NodeSpec(choose_threshold, ["weights", "demonstrations"], "safety_transformer"),
        NodeSpec(plot_calibration, ["weights"], "calibration_figures"),
    ],
    "evaluation": [
        NodeSpec(replay_held_out_days, ["safety_transformer", "filters", "demonstrations"], "evaluations"),
        NodeSpec(tabulate_results, _STORES, "results"),
        NodeSpec(plot_results, _STORES, "evaluation_figures"),
        NodeSpec(write_report, [*_STORES, "coverage_figures", "calibration_figures", "evaluation_figures"], "report"),
    ],
}


class LogsPlan(BasePlan):
    Settings, stages = LogsConfig, LOGS
    task: LogsConfig

    def fits(self, prepared: Store) -> bool:
        """Whether the logs hold insulin to fit a filter to. Where reading them failed, its jobs are skipped in turn."""
        return all(entry.failure or "steps" in entry.tables for entry in (self.need(prepared, s) for s in self.seeds))

    def shareable(self, record: Entry) -> Entry:
        """Why a file cannot be read may give its name, or quote it."""
        if self.task.logs and not self.task.logs.show_names and record.name.startswith("demonstrations/"):
            record = copy(record)
            record.failure = "The logs could not be read. The reason may name a patient, so only the console gave it."
        return record

    @property
    def _simulator(self) -> str | None:
        return None if self.task.logs else "handrail"

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        logs, simulated = self.task.logs, self.task.simulated
        return {"logs": logs.files()} if logs else {"simulated": simulated.files if simulated else []}
