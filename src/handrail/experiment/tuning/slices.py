"""What a worker does for a trial: train one seed up to a point, and score its episodes so far.

The thesis scores its off-policy agents on separate episodes. Here they are scored like the others.
"""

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
    task: TaskConfig,
    method: str,
    seed: int,
    model: Entry | None,
    demos: Entry | None,
    resume: Snapshot | None,
    stop: int,
    label: str,
) -> Slice:
    """Train until the point `stop`. Only a method that needs them is given a `model` with its filter, or `demos`."""
    progress.label.set(label)
    kind, agent, points = task.method(method), task.agent(method), task.tuning.scores
    checkpoint, diverged = None, ""
    try:
        if kind.offline:
            assert demos
            policy = train_on_demonstrations(task, method, seed, demos).policy
            assert policy
            episodes = play(task.env, policy, None, task.evaluation.episodes, seed=seed, purpose=_PURPOSE).episodes
        else:
            filter, log = model.filter if model else None, demos.demonstrations if demos else None
            with opened(task.env, agent.rows) as env:
                trained = train_in(
                    env, agent, filter, seed, _PURPOSE, task.cost_limit, resume=resume, until=stop / points, log=log
                )
            assert trained.played
            episodes, checkpoint = trained.played.episodes, trained.checkpoint
    except Diverged as error:
        episodes, diverged = _NO_EPISODES if error.episodes is None else error.episodes, str(error)
    if kind.offline:  # it has no episodes of its own to be scored on, so it is tried once trained
        means = window_means(episodes, None, len(episodes) or 1, 1, ended=not diverged)
    else:
        means = window_means(episodes, agent.steps, agent.episodes, points, ended=not (checkpoint or diverged))
    objective = task.tuning.objective
    avoids_violations = kind.filter or kind.warm or agent.agent_class.constrained or agent.agent_class.has_filter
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
