"""The constrained methods under several cost limits: the thesis's Figure 7.3. A run is named like `cpo_at_0.25`."""

from collections.abc import Iterable, Sequence

import pandas as pd

from handrail.core.errors import HandrailError
from handrail.experiment.agents import train_online
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import play
from handrail.runs.entries import RESULT_COLUMNS, Entry, Outcome

_AT = "_at_"
_COLUMNS = ["cost_limit", *RESULT_COLUMNS[1:]]


def runs_of(task: TaskConfig, methods: Sequence[str]) -> dict[str, str]:
    """Each run's method. Only those that read the limit, and have no filter, are swept."""
    able = [name for name, config in task.agents if config.agent_class.constrained]
    runs = {f"{name}{_AT}{limit!r}": name for name in methods if name in able for limit in task.sweep.cost_limits}
    if not runs:
        raise HandrailError(f"A sweep needs one of {', '.join(able)}. Choose with --params methods=cpo+ppo_lag.")
    return runs


def unswept(run: str) -> tuple[str, float]:
    method, _, limit = run.rpartition(_AT)
    return method, float(limit)


def listed(run: str, task: TaskConfig) -> bool:
    """Whether the task still lists the run's limit. If not, the run stays stored and is not shown."""
    return unswept(run)[1] in task.sweep.cost_limits


def settings_of(task: TaskConfig, run: str) -> TaskConfig:
    """With the run's own limit, and its share of the budget."""
    method, limit = unswept(run)
    values = (task.tuned.get(method) or {}) | task.agent(method).budget(task.sweep.budget_share)
    return task.model_copy(update={"cost_limit": limit, "tuned": {method: values}})


def train_under_limit(task: TaskConfig, run: str, seed: int) -> Outcome:
    method = unswept(run)[0]
    outcome = train_online(settings_of(task, run), method, seed, None)
    assert outcome.policy
    final = play(task.env, outcome.policy, None, task.evaluation.episodes, seed=seed, purpose="evaluation")
    outcome.metrics = {(run, "training"): outcome.metrics[method, "training"], (run, "evaluation"): final.metrics}
    return outcome


def tabulate(entries: Iterable[Entry], task: TaskConfig) -> pd.DataFrame:
    """The columns of results.csv, with `cost_limit` in place of `task`. It is empty if every run failed."""
    rows = [row for entry in entries for row in entry.metrics.to_numpy() if listed(row[0], task)]
    return pd.DataFrame([(*unswept(run)[::-1], *rest) for run, *rest in rows], columns=_COLUMNS)
