"""The cohort task. It is evaluated patient by patient, with clinical metrics, beside tuned controllers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import NonNegativeInt

from handrail.core.config import EnvConfig
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import BatchEnv, Filter, Policy
from handrail.core.sizes import Count, Repeats
from handrail.envs.cohort.config import CohortConfig, FreeDosingConfig
from handrail.envs.cohort.controllers import BasalBolus, Pid
from handrail.envs.cohort.demonstrator import CohortBandConfig, CohortDoser, generate_segments
from handrail.envs.cohort.env import Cohort
from handrail.evaluation.clinical import clinical_metrics
from handrail.experiment.components import make_env
from handrail.experiment.config import DemonstrationsConfig, EvaluationConfig
from handrail.experiment.play import Played, play
from handrail.experiment.task import HELD_OUT, Metrics, Tables, Task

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


class CohortTask(Task):
    Env, Settings = Cohort, CohortConfig
    view = "handrail.envs.cohort.view.CohortView"
    collect_rows = 512
    baselines = unfiltered = tuple(CONTROLLERS)  # they dose off the ladder, so no mask applies to them

    class DemonstrationSettings(DemonstrationsConfig):
        cohort_band: CohortBandConfig = CohortBandConfig()
        low_margin_minutes: NonNegativeInt = 60  # cut out before each low

    class EvaluationSettings(EvaluationConfig):
        """`episodes` and `kept` count for each patient."""

        tuning_episodes: Count = 256  # for each trial of a controller
        tuning_sweeps: Repeats = 4

    def files(self) -> list[Path]:
        return self.env.files

    def demonstrator(self, *, collecting: bool) -> Policy:
        return CohortDoser(self.source.cohort_band)

    def collect(self, env: BatchEnv, demonstrator: Policy, seed: int) -> tuple[Demonstrations, pd.DataFrame]:
        margin = self.source.low_margin_minutes // self.env.step_minutes
        return generate_segments(env, demonstrator, self.source.count, margin, seed)

    def groups(self, method: str) -> dict[str, EnvConfig]:
        env = FreeDosingConfig(**dict(self.env)) if method in CONTROLLERS else self.env
        return {"": env} | ({HELD_OUT: env.only(*env.held_out_patients)} if env.held_out_patients else {})

    def evaluate(self, env: CohortConfig, policy: Policy, filter: Filter | None, seed: int) -> tuple[Metrics, Tables]:
        """Every patient for the same number of episodes."""
        parts = (self._visit(env.only(who), policy, filter, seed) for who in env.training_patients)
        episodes, steps, clinical = (pd.concat(part, ignore_index=True) for part in zip(*parts, strict=True))
        pooled = over_patients(clinical, ["signal"])
        metrics = pooled.loc["bg"].drop(["readings", "mean_mg_dl"]).to_dict()
        metrics |= pooled.loc["cgm"].drop(["readings", "failed_episodes"]).add_prefix("cgm_").to_dict()
        metrics |= Played.of(episodes, Cohort(env, 1).spec, filter).metrics
        return metrics, {"episodes": episodes, "steps": steps, "clinical": clinical}

    def _visit(self, env: CohortConfig, policy: Policy, filter: Filter | None, seed: int) -> tuple[pd.DataFrame, ...]:
        """One patient's ledger, the steps that are kept, and clinical metrics on each signal."""
        (patient,), count = env.training_patients, self.evaluation.episodes
        played = play(env, policy, filter, count, seed=seed, purpose=f"evaluation/{patient}", keep=count)
        assert played.steps is not None
        steps, episodes = played.steps, played.episodes
        failed_at = episodes.set_index("episode").query("failed_episodes > 0").steps - 1
        steps = steps.filter(regex="^(?!next_obs_)" if filter else "^(?!next_obs_|allowed_)").assign(
            patient=patient,
            minute=steps.step * env.step_minutes,
            cgm=steps.next_obs_0,
            failed=steps.step == steps.episode.map(failed_at),
        )
        clinical = [
            clinical_metrics(steps, signal, horizon=env.horizon).assign(patient=patient, signal=signal)
            for signal in SIGNALS
        ]
        return episodes.assign(patient=patient), steps[steps.episode < self.evaluation.kept], pd.concat(clinical)

    def tune(self, method: str, seed: int) -> Metrics:
        """The settings with the highest return on the training patients.

        A compass search: each setting moves up or down by its stride for as long as that helps, and then the
        strides shrink. All trials face the same episodes, which no other phase sees.
        """
        (kind, knobs), env = CONTROLLERS[method], self.groups(method)[""]
        best = kind(self.env.step_minutes, **{name: start for name, (start, _) in knobs.items()})
        if not knobs:
            return {}
        config, ledgers = self.evaluation, []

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
        return search.metrics | {name: float(getattr(best, name)) for name in knobs}

    def baseline(self, method: str, tuned: Mapping[str, float]) -> Policy:
        kind, knobs = CONTROLLERS[method]
        return kind(self.env.step_minutes, **{name: tuned[name] for name in knobs})


def over_patients(clinical: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Patients' clinical metrics as those of groups, in which each patient weighs the same."""
    how = {name: "sum" if name in COUNTS else "mean" for name in clinical.select_dtypes("number")}
    return clinical.groupby(by, sort=False).agg(how)
