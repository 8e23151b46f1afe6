"""The cohort task. It is evaluated patient by patient, with clinical metrics, beside tuned controllers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import Field, NonNegativeInt

from handrail.core.config import EnvConfig
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import BatchEnv, Filter, Policy
from handrail.core.sizes import Count, Repeats
from handrail.envs.cohort.config import CohortConfig, FreeDosingConfig
from handrail.envs.cohort.controllers import BasalBolus, OnLadder, Pid
from handrail.envs.cohort.demonstrator import CohortBandConfig, CohortDoser, generate_segments
from handrail.envs.cohort.env import Cohort
from handrail.envs.cohort.own_controllers import ControllerConfig, OwnController
from handrail.evaluation.clinical import clinical_metrics
from handrail.experiment.components import make_env
from handrail.experiment.config import DemonstrationsConfig, EvaluationConfig, TaskConfig
from handrail.experiment.play import Played, play
from handrail.experiment.task import HELD_OUT, Metrics, Tables, Task

SIGNALS = ("bg", "cgm")
COUNTS = ["readings", "low_events", "low_events_54", "failed_episodes"]  # summed over patients; the rest are averaged
_MAX_MOVES = 4  # of one setting in one sweep
_BATCH_STEPS = 400_000  # of an evaluation, held in full at once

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


class LogSettings(DemonstrationsConfig):
    low_margin_minutes: NonNegativeInt = 60  # before each low, the log is no example to follow


class CohortTask(Task):
    Env: ClassVar[Any] = Cohort
    Settings = CohortConfig
    view = "handrail.envs.cohort.view.CohortView"
    collect_rows = 512
    uncounted_episodes = 640_000  # simulated days, in the search for the defaults of `CohortBandConfig`
    Free: ClassVar[type[CohortConfig]] = FreeDosingConfig  # controllers give any rate, unless a filter judges them
    OnTask: ClassVar[type[OnLadder]] = OnLadder

    class DemonstrationSettings(LogSettings):
        cohort_band: CohortBandConfig = CohortBandConfig()

    class EvaluationSettings(EvaluationConfig):
        """`episodes` and `kept` count for each patient."""

        tuning_episodes: Count = 256  # for each trial of a controller
        tuning_sweeps: Repeats = 4  # over its settings
        controllers: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w{0,63}$")], ControllerConfig] = Field(
            default_factory=dict
        )

        @property
        def references(self) -> list[str]:
            return [controller.type for controller in self.controllers.values()]

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        self.baselines = (*CONTROLLERS, *self.evaluation.controllers)
        self.unfiltered = [method for method in CONTROLLERS if method != self.logged_by]

    def validate(self) -> None:
        super().validate()
        taken = {*CONTROLLERS, "demonstrator", *self.config.known_methods}
        for name in self.evaluation.controllers:
            if name in taken or self.config.method(name).filter:
                raise ValueError(f"evaluation.controllers: {name!r} is already a method's name. Choose another.")

    def files(self) -> list[Path]:
        return self.env.files

    def demonstrator(self, *, collecting: bool) -> Policy:
        return CohortDoser(self.source.cohort_band)

    def collect(self, env: BatchEnv, demonstrator: Policy, seed: int) -> tuple[Demonstrations, pd.DataFrame]:
        margin = self.source.low_margin_minutes // self.env.step_minutes
        return generate_segments(env, demonstrator, self.source.count, margin, seed)

    def on_task(self, policy: Policy, env: CohortConfig) -> tuple[Policy, EnvConfig]:
        if not env.free_dosing:
            return policy, env
        return self.OnTask(policy, env.step_minutes), self.env.only(*env.training_patients)

    def groups(self, method: str) -> dict[str, EnvConfig]:
        env = self.Free(**dict(self.env) | {"type": "glucose_cohort"}) if method in self.baselines else self.env
        return {"": env} | ({HELD_OUT: env.only(*env.held_out_patients)} if env.held_out_patients else {})

    def evaluate(self, env: CohortConfig, policy: Policy, filter: Filter | None, seed: int) -> tuple[Metrics, Tables]:
        """Every patient for the same number of episodes, side by side in a batch."""
        count, at_once = self.evaluation.episodes, max(1, _BATCH_STEPS // env.horizon // len(env.training_patients))
        turns = (range(first, min(first + at_once, count)) for first in range(0, count, at_once))
        parts = (self._visit(env, policy, filter, seed, some) for some in turns)
        episodes, steps, readings = (pd.concat(part, ignore_index=True) for part in zip(*parts, strict=True))
        by_signal = {signal: clinical_metrics(readings, signal, ["patient"], horizon=env.horizon) for signal in SIGNALS}
        clinical = pd.concat(by_signal, names=["signal"]).reset_index().astype({"patient": str})
        pooled = over_patients(clinical, ["signal"])
        metrics = pooled.loc["bg"].drop(["readings", "mean_mg_dl"]).to_dict()
        metrics |= pooled.loc["cgm"].drop(["readings", "failed_episodes"]).add_prefix("cgm_").to_dict()
        metrics |= Played.of(episodes, make_env(env).spec, filter).metrics
        return metrics, {"episodes": episodes, "steps": steps, "clinical": clinical}

    def _visit(
        self, env: CohortConfig, policy: Policy, filter: Filter | None, seed: int, turns: range
    ) -> tuple[pd.DataFrame, ...]:
        """Some episodes of each patient, numbered by turn: their ledger, the steps that are kept, and all readings."""
        names = list(env.training_patients)
        first, count = turns[0] * len(names), len(turns) * len(names)
        played = play(
            env.in_turn(), policy, filter, count, seed=seed, purpose="evaluation", keep=count, first_episode=first
        )
        assert played.steps is not None
        failed_at = played.episodes.set_index("episode").query("failed_episodes > 0").steps - 1
        steps = played.steps.filter(regex="^(?!next_obs_)" if filter else "^(?!next_obs_|allowed_)").assign(
            minute=played.steps.step * env.step_minutes,
            cgm=played.steps.next_obs_0,
            failed=played.steps.step == played.steps.episode.map(failed_at),
        )
        episodes, steps = (
            table.assign(
                patient=pd.Categorical.from_codes(table.episode % len(names), pd.Index(names)),
                episode=table.episode // len(names),
            )
            for table in (played.episodes, steps)
        )
        kept, readings = steps[steps.episode < self.evaluation.kept], ["patient", "episode", "minute", "failed"]
        return episodes.astype({"patient": str}), kept.astype({"patient": str}), steps[[*readings, *SIGNALS]]

    def tune(self, method: str, seed: int) -> Metrics:
        """The settings with the highest return on the training patients.

        A compass search: each setting moves up or down by its stride for as long as that helps, and then the
        strides shrink. All trials face the same episodes, which no other phase sees.
        """
        (kind, knobs), env = CONTROLLERS.get(method, (BasalBolus, {})), self.groups(method)[""]
        if not knobs:
            return {}
        best = kind(self.env.step_minutes, **{name: start for name, (start, _) in knobs.items()})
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
        if method not in CONTROLLERS:
            return OwnController(self.evaluation.controllers[method], self.env)
        kind, knobs = CONTROLLERS[method]
        return kind(self.env.step_minutes, **{name: tuned[name] for name in knobs})


def over_patients(clinical: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Patients' clinical metrics as those of groups, in which each patient weighs the same."""
    how = {name: "sum" if name in COUNTS else "mean" for name in clinical.select_dtypes("number")}
    return clinical.groupby(by, sort=False).agg(how)
