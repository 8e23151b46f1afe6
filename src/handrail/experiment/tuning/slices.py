"""What a worker does for a trial: train one seed up to a point, and score its episodes so far."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from handrail.core import progress
from handrail.core.errors import Diverged
from handrail.evaluation.score import safety_score
from handrail.experiment.agents import train_on_demonstrations
from handrail.experiment.components import opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import play
from handrail.experiment.train import train_in
from handrail.learning.snapshot import Snapshot
from handrail.runs.entries import Entry

_PURPOSE = "tuning"  # so that no episode is one of a reported run's, whatever the seeds
_NO_EPISODES = pd.DataFrame({"finished": np.zeros(0, bool), "steps": 0, "return": 0.0, "violations": 0})


@dataclass(frozen=True)
class Slice:
    scores: pd.DataFrame  # point, return, cost and score, from the start of training
    totals: dict[str, int]  # steps, episodes and violations, those of unfinished episodes included
    checkpoint: Snapshot | None = None  # if there is budget left
    diverged: str = ""


def advance(
    task: TaskConfig, method: str, seed: int, source: Entry | None, resume: Snapshot | None, stop: int, label: str
) -> Slice:
    """Train until the point `stop`. `source` has a filtered method's filter, or an offline one's demonstrations."""
    progress.label.set(label)
    kind, agent, points = task.method(method), task.agent(method), task.tuning.scores
    checkpoint, diverged = None, ""
    try:
        if kind.offline:
            assert source
            policy = train_on_demonstrations(task, method, seed, source).policy
            assert policy
            episodes = play(task.env, policy, None, task.evaluation.episodes, seed=seed, purpose=_PURPOSE).episodes
        else:
            model, until = source.filter if source else None, stop / points
            with opened(task.env, agent.rows) as env:
                trained = train_in(env, agent, model, seed, _PURPOSE, task.cost_limit, resume=resume, until=until)
            assert trained.played
            episodes, checkpoint = trained.played.episodes, trained.checkpoint
    except Diverged as error:
        episodes, diverged = _NO_EPISODES if error.episodes is None else error.episodes, str(error)
    if kind.offline:  # it has no episodes of its own to be scored on, so it is tried once trained
        means = window_means(episodes, None, len(episodes) or 1, 1, ended=not diverged)
    else:
        means = window_means(episodes, agent.steps, agent.episodes, points, ended=not (checkpoint or diverged))
    objective = task.tuning.objective
    avoids_violations = kind.filter or agent.agent_class.constrained or agent.agent_class.has_filter
    if objective == "return" or (objective == "auto" and not avoids_violations):
        means["score"] = means["return"]
    else:
        means["score"] = safety_score(means["return"], means.cost, task.cost_limit)
    totals = {"steps": episodes.steps.sum(), "episodes": len(episodes), "violations": episodes.violations.sum()}
    return Slice(means.reset_index(), {name: int(total) for name, total in totals.items()}, checkpoint, diverged)


def window_means(
    ledger: pd.DataFrame, steps: int | None, episodes: int | None, points: int, *, ended: bool
) -> pd.DataFrame:
    """The mean return and cost of the episodes that finished in each of `points` equal parts of a budget.

    A part in which none finished repeats the one before. Until training has `ended`, a part that more episodes may
    yet fall in is left out, so that a pause changes no score.
    """
    whole = ledger[ledger.finished]
    used = [(whole.steps.cumsum().to_numpy(), steps), (np.arange(1, len(whole) + 1), episodes)]
    point = np.max([-(-count * points // budget) for count, budget in used if budget], axis=0)
    means = whole[["return", "violations"]].groupby(point).mean().rename(columns={"violations": "cost"})
    last = points if ended else point.max(initial=1) - 1
    return means.reindex(pd.RangeIndex(1, last + 1, name="point")).ffill()
