"""The constrained methods under several cost limits: the thesis's Figure 7.3. A run is named like `cpo_at_0.25`."""

from collections.abc import Iterable, Sequence

import pandas as pd

from handrail.core.errors import HandrailError
from handrail.experiment.components import make_env
from handrail.experiment.config import CONSTRAINED, TaskConfig
from handrail.experiment.play import play
from handrail.experiment.store import Entry, Outcome
from handrail.experiment.train import train_in

_AT = "_at_"


def runs_of(methods: Sequence[str], limits: Sequence[float]) -> dict[str, str]:
    """Each run's method. Only those that read the limit, and have no filter, are swept."""
    runs = {f"{method}{_AT}{limit!r}": method for method in methods if method in CONSTRAINED for limit in limits}
    if not runs:
        raise HandrailError(f"A sweep needs one of {', '.join(CONSTRAINED)}. Choose with --params methods=cpo+ppo_lag.")
    return runs


def unswept(run: str) -> tuple[str, float]:
    method, _, limit = run.partition(_AT)
    return method, float(limit)


def train_under_limit(task: TaskConfig, run: str, seed: int) -> Outcome:
    method, limit = unswept(run)
    config = task.agent(method)
    config = config.model_copy(update=config.budget(task.sweep.budget_share))
    trained = train_in(make_env(task.env, config.rows), config, None, seed, cost_limit=limit)
    assert trained.played
    final = play(task.env, trained.policy, None, task.evaluation.episodes, seed=seed, purpose="evaluation")
    metrics = {(run, "training"): trained.played.metrics, (run, "evaluation"): final.metrics}
    return Outcome(metrics, {"episodes": trained.played.episodes}, policy=trained.policy)


def tabulate(entries: Iterable[Entry]) -> pd.DataFrame:
    """The columns of results.csv, with `cost_limit` in place of `task`."""
    rows = pd.concat([entry.metrics for entry in entries], ignore_index=True)
    rows["method"], limits = zip(*map(unswept, rows.method), strict=True)
    rows.insert(0, "cost_limit", limits)
    return rows
