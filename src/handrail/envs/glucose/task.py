"""The glucose task, with its constant dose, its open-loop episodes and its replay on simglucose."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import Field

from handrail.core.drivers import DRIVERS, Nearest
from handrail.core.protocols import Actor, Policy
from handrail.envs.glucose.config import GlucoseConfig, has_simglucose
from handrail.envs.glucose.demonstrator import BandConfig, BandDoser
from handrail.envs.glucose.env import Glucose
from handrail.experiment.config import DemonstrationsConfig, EvaluationConfig, TaskConfig
from handrail.experiment.play import Played, play
from handrail.experiment.task import Metrics, Task
from handrail.runs.entries import Entry, Outcome

if TYPE_CHECKING:
    from handrail.experiment.plan import Plan
    from handrail.runs.jobs import Job

REPLAY, OPEN_LOOP = "simglucose_replay", "open_loop"
_SEARCH_EPISODES = 100  # for each constant dose


class GlucoseTask(Task):
    Env, Settings = Glucose, GlucoseConfig
    view = "handrail.envs.glucose.view.GlucoseView"
    collect_rows = 1024
    baselines = ("constant_dose",)
    evaluation_reads = ("evaluation.episodes", "evaluation.kept")

    class DemonstrationSettings(DemonstrationsConfig):
        band: BandConfig = BandConfig()

    class EvaluationSettings(EvaluationConfig):
        replay_episodes: int = Field(3, ge=0, le=1000)  # of the filtered policy, on simglucose

    def __init__(self, config: TaskConfig) -> None:
        super().__init__(config)
        self.simulators = {"replay": "handrail", "replay_simglucose": "simglucose"}
        if self.env.simulator == "simglucose":
            self.shard_steps = 1000

    def demonstrator(self, *, collecting: bool) -> Policy:
        return BandDoser(self.source.band, self.env.doses_u_per_min)

    def tune(self, method: str, seed: int) -> Metrics:
        """The dose with the highest return."""
        env, episodes = self.env, min(_SEARCH_EPISODES, self.evaluation.episodes)
        tried = [play(env, Nearest(dose), None, episodes, seed=seed, purpose="tuning") for dose in range(env.n_doses)]
        best = int(np.argmax([played.metrics["return"] for played in tried]))
        search = Played.of(pd.concat(played.episodes for played in tried), Glucose(env, 1).spec, None)
        return search.metrics | {"dose_u_per_min": env.doses_u_per_min[best]}

    def baseline(self, method: str, tuned: Mapping[str, float]) -> Policy:
        return Nearest(int(abs(self.env.doses_u_per_min - tuned["dose_u_per_min"]).argmin()))

    def extra_jobs(self, plan: "Plan", seed: int, filtered: list[Entry]) -> list["Job"]:
        replayed = filtered[:1] if self.evaluation.replay_episodes and has_simglucose() else []
        jobs = [plan.job(replay, (REPLAY, seed), run, settings=["evaluation.replay_episodes"]) for run in replayed]
        return [*jobs, plan.job(dose_blindly, (OPEN_LOOP, seed))]


def dose_blindly(task: TaskConfig, _: str, seed: int) -> Outcome:
    """One episode under random doses, none and the most, with no filter: the dissertation's Figure 5.2."""
    outcome, steps = Outcome(), []
    for method, driver in {"random_dose": "uniform", "zero_dose": "lowest", "maximum_dose": "highest"}.items():
        played = play(task.env, DRIVERS[driver], None, 1, seed=seed, purpose="illustration", keep=1)
        assert played.steps is not None
        outcome.metrics[method, "illustration"] = played.metrics
        steps.append(played.steps.assign(method=method))
    outcome.tables["steps"] = pd.concat(steps)
    return outcome


@dataclass(frozen=True)
class _Recorded:
    """Repeats `taken` [step, episode], for as many episodes as there are rows."""

    taken: np.ndarray

    def start(self, n_rows: int) -> Actor:
        return lambda moment, _: self.taken[np.minimum(moment.t, len(self.taken) - 1), np.arange(n_rows)]


def replay(task: TaskConfig, _: str, seed: int, run: Entry) -> Outcome:
    """Run a policy alone on simglucose, then give our simulator the same doses from the same states."""
    assert isinstance(run.key, tuple)
    method, n = run.key[0], task.kind.evaluation.replay_episodes

    def on(simulator: str, policy: Policy) -> Played:
        env = task.env.model_copy(update={"simulator": simulator})
        return play(env, policy, None, n, seed=seed, purpose="replay", keep=n)

    theirs = on("simglucose", run.policy)
    assert theirs.steps is not None
    doses = theirs.steps.pivot(index="step", columns="episode", values="action").fillna(0).to_numpy(np.int64)
    ours = on("handrail", _Recorded(doses))
    assert ours.steps is not None
    steps = theirs.steps[["episode", "step", "action", "next_obs", "bg"]].merge(
        ours.steps[["episode", "step", "bg"]], on=["episode", "step"], suffixes=("_simglucose", "_handrail")
    )
    gap = float((steps.bg_simglucose - steps.bg_handrail).abs().max())
    metrics = {
        (method, "replay_simglucose"): theirs.metrics | {"max_bg_gap_mg_dl": gap},
        (method, "replay"): ours.metrics,
    }
    return Outcome(metrics, {"steps": steps.rename(columns={"next_obs": "cgm_simglucose"})})
