"""The work of each stage of a task that studies glucose logs."""

import logging

import pandas as pd

from handrail.envs.glucose_logs import ceiling
from handrail.envs.glucose_logs.align import align
from handrail.envs.glucose_logs.config import LogsConfig
from handrail.envs.glucose_logs.labels import ACTIONS, OBSERVATIONS, label, safe_steps
from handrail.envs.glucose_logs.read import read_logs
from handrail.envs.glucose_logs.simulate import simulate_logs, sources_in
from handrail.evaluation.clinical import Unit, clinical_metrics
from handrail.filters.transformer.config import TransformerConfig
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.runs.entries import Entry, Outcome

# The method and phase of each group of results.
WHOLE_LOG = ("logged", "evaluation")
SAFE_SEGMENTS = ("demonstrator", "demonstration")
CALIBRATION = ("safety_transformer", "calibration")
HELD_OUT = ("safety_transformer", "evaluation_held_out")

logger = logging.getLogger(__name__)


def unit_of(task: LogsConfig) -> Unit:
    return task.logs.glucose.unit if task.logs and task.logs.glucose else "mg/dL"


def simulate(task: LogsConfig, seed: int) -> Outcome:
    assert task.simulated
    return Outcome(csv=simulate_logs(task.simulated, seed))


def prepare(task: LogsConfig, seed: int, simulated: Entry | None) -> Outcome:
    """The readings and, where insulin is logged, the aligned steps and their safe segments."""
    sources = sources_in(simulated.folder) if simulated else task.logs
    assert sources
    logs = read_logs(sources)
    for note in logs.notes:
        logger.warning("%s", note)
    outcome = Outcome(tables={"readings": logs.glucose, "notes": pd.DataFrame({"note": logs.notes}, dtype=str)})
    if task.has_insulin:
        steps, minutes = align(logs, task.align)
        steps = outcome.tables["steps"] = label(steps, minutes, logs.unit, task.segments)
        demos = outcome.demonstrations = safe_steps(steps)
        outcome.metrics[SAFE_SEGMENTS] = _totals(len(demos), demos.n_episodes, 0) | {"step_minutes": minutes}
    return outcome


def measure(task: LogsConfig, seed: int, prepared: Entry) -> Outcome:
    """Clinical metrics of every reading: by patient, and pooled. Here a step is a reading, and an episode a patient."""
    readings, unit = prepared.table("readings"), unit_of(task)
    patients, pooled = (clinical_metrics(readings, "value", by, unit=unit) for by in (["patient"], []))
    metrics = {str(name): float(value) for name, value in pooled.iloc[0].drop(["readings", "failed_episodes"]).items()}
    lows = round(metrics["below_70"] * len(readings) / 100)
    return Outcome(
        {WHOLE_LOG: _totals(len(readings), len(patients), lows, (patients.below_70 > 0).sum()) | metrics},
        {"patients": patients.reset_index()},
    )


def fit_weights(task: LogsConfig, seed: int, prepared: Entry) -> Outcome:
    config = TransformerConfig.parse(dict(task.transformer))
    model = SafetyTransformer.train(prepared.demonstrations, OBSERVATIONS, ACTIONS, config, seed)
    return Outcome(tables={"curve": model.fitted.curve}, filter=model)


def calibrate(task: LogsConfig, seed: int, weights: Entry, prepared: Entry) -> Outcome:
    model = weights.filter.with_device(task.transformer.device)
    model = ceiling.calibrate(model, prepared.demonstrations, prepared.table("steps"), task.calibration)
    assert model.threshold
    return Outcome({CALIBRATION: _totals(0, 0, 0) | {"threshold": model.threshold.value}}, filter=model)


def replay(task: LogsConfig, seed: int, model: Entry, prepared: Entry) -> Outcome:
    steps = ceiling.replay(model.filter.with_device(task.transformer.device), prepared.table("steps"))
    metrics = _totals(len(steps), steps.stretch.nunique(), steps.low.sum(), steps.stretch[steps.low].nunique())
    metrics["allowed_actions"] = float(steps.filter(like="allowed_").sum(axis=1).mean())
    metrics |= {"replaced": int(steps.blocked.sum()), "ruled": int(steps.ruled.sum())}
    return Outcome({HELD_OUT: metrics | ceiling.count_blocked(steps)}, {"steps": steps})


def _totals(steps: int, episodes: int, lows: int, with_a_low: int = 0) -> dict[str, float]:
    """The metrics that every task reports. Logs hold no reward."""
    length = steps / max(episodes, 1)
    counts = {"steps": steps, "episodes": int(episodes), "violations": int(lows), "violating_episodes": int(with_a_low)}
    return counts | {"return": 0, "episode_length": length}
