"""Evaluation on the cohort task: patient by patient, with clinical metrics, beside tuned controllers."""

from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from handrail.core.protocols import Policy, Shield
from handrail.envs.cohort.config import CohortConfig, FreeDosingConfig
from handrail.envs.cohort.controllers import BasalBolus, Pid
from handrail.evaluation.clinical import clinical_metrics
from handrail.experiment.components import make_demonstrator, make_env
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import Played, play
from handrail.runs.entries import Entry, Outcome

HELD_OUT = "_held_out"
SIGNALS = ("bg", "cgm")
COUNTS = ["readings", "low_events", "low_events_54", "failed_episodes"]  # summed over patients; the rest are averaged
_MAX_MOVES = 4  # of one setting in one sweep

# Each controller, and for each setting that is tuned: where the search starts, and its first stride, as a factor.
_GAINS = {"basal_gain": (1, 1.25), "meal_gain": (1, 1.25), "correction_gain": (1, 2), "target_mg_dl": (140, 1.15)}
CONTROLLERS: dict[str, tuple[type, dict[str, Any]]] = {
    "basal_bolus": (BasalBolus, {}),
    "basal_bolus_tuned": (BasalBolus, _GAINS),
    "basal_bolus_suspend": (BasalBolus, {**_GAINS, "suspend_below_mg_dl": (90, 1.15), "foresight_minutes": (30, 2)}),
    "pid": (
        Pid,
        {
            "target_mg_dl": (130, 1.15),
            "gain_per_mg_dl": (0.01, 2),
            "integral_minutes": (2000, 4),
            "derivative_minutes": (60, 2),
        },
    ),
}


def evaluate_cohort(task: TaskConfig, method: str, seed: int, model: Entry, run: Entry | None) -> Outcome:
    """Every patient for the same number of episodes. Controllers dose off the ladder, so no mask applies to them."""
    assert task.env.type == "glucose_cohort"
    outcome, env = Outcome(), task.env
    shields: dict[str, Shield | None] = {"evaluation": None}
    policy: Policy | None
    if method in CONTROLLERS:
        env = FreeDosingConfig(**dict(env))
        policy, search = tune_controller(method, env, task, seed)
        if search:
            outcome.metrics[method, "tuning"] = search
    else:
        policy = run.policy if run else make_demonstrator(task)
        shields["evaluation_shielded"] = model.filter
    assert policy
    spec, tables = make_env(env).spec, []
    for suffix, patients in (("", env.training_patients), (HELD_OUT, env.held_out_patients)):
        for name, shield in shields.items() if patients else ():
            phase, parts = name + suffix, (_visit(task, env.only(who), policy, shield, seed) for who in patients)
            episodes, steps, clinical = (pd.concat(part, ignore_index=True) for part in zip(*parts, strict=True))
            pooled = over_patients(clinical, ["signal"])
            metrics = pooled.loc["bg"].drop(["readings", "mean_mg_dl"]).to_dict()
            metrics |= pooled.loc["cgm"].drop(["readings", "failed_episodes"]).add_prefix("cgm_").to_dict()
            outcome.metrics[method, phase] = metrics | Played.of(episodes, spec, shield).metrics
            outcome.tables |= {f"{phase}_episodes": episodes, f"{phase}_steps": steps}
            tables.append(clinical.assign(phase=phase))
    outcome.tables["clinical"] = pd.concat(tables, ignore_index=True)
    return outcome


def over_patients(clinical: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Patients' clinical metrics as those of groups, in which each patient weighs the same."""
    how = {name: "sum" if name in COUNTS else "mean" for name in clinical.select_dtypes("number")}
    return clinical.groupby(by, sort=False).agg(how)


def _visit(
    task: TaskConfig, env: CohortConfig, policy: Policy, shield: Shield | None, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """One patient's ledger, the steps that are kept, and clinical metrics on each signal."""
    (patient,), count = env.training_patients, task.evaluation.episodes
    played = play(env, policy, shield, count, seed=seed, purpose=f"evaluation/{patient}", keep=count)
    assert played.steps is not None
    steps, episodes = played.steps, played.episodes
    failed_at = episodes.set_index("episode").query("failed_episodes > 0").steps - 1
    steps = steps.filter(regex="^(?!next_obs_)" if shield else "^(?!next_obs_|allowed_)").assign(
        patient=patient,
        minute=steps.step * env.step_minutes,
        cgm=steps.next_obs_0,
        failed=steps.step == steps.episode.map(failed_at),
    )
    clinical = [
        clinical_metrics(steps, signal, horizon=env.horizon).assign(patient=patient, signal=signal)
        for signal in SIGNALS
    ]
    return episodes.assign(patient=patient), steps[steps.episode < task.evaluation.kept], pd.concat(clinical)


def tune_controller(
    method: str, env: FreeDosingConfig, task: TaskConfig, seed: int
) -> tuple[Policy, dict[str, float] | None]:
    """The controller with the highest return on the training patients; and the search's metrics and choices.

    A compass search: each setting moves up or down by its stride for as long as that helps, and then the
    strides shrink. All trials face the same episodes, which no other phase sees.
    """
    kind, knobs = CONTROLLERS[method]
    best = kind(env.step_minutes, **{name: start for name, (start, _) in knobs.items()})
    if not knobs:
        return best, None
    config, ledgers = task.evaluation, []

    @cache
    def score(controller: Any) -> float:
        played = play(env, controller, None, config.tuning_episodes, seed=seed, purpose="tuning")
        ledgers.append(played.episodes)
        return played.metrics["return"]

    for sweep in range(config.tuning_sweeps):
        for name, (_, stride) in knobs.items():
            for factor in (stride ** (0.7**sweep), stride ** -(0.7**sweep)):
                for _ in range(_MAX_MOVES):
                    moved = replace(best, **{name: round(getattr(best, name) * factor, 8)})
                    if score(moved) <= score(best):
                        break
                    best = moved
    search = Played.of(pd.concat(ledgers), make_env(env).spec, None)
    return best, search.metrics | {name: float(getattr(best, name)) for name in knobs}
