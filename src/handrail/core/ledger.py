"""The only place that sums steps into episodes, and episodes into metrics."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numba import njit

from handrail.core.gate import Delivery
from handrail.core.logs import Log
from handrail.core.protocols import Ratio, Step, TaskSpec
from handrail.core.state import Stateful

_COLUMNS = ("steps", "return", "violations", "allowed", "fallbacks", "unfamiliar", "replaced", "ruled")


@njit(cache=True)
def _add(
    totals: np.ndarray,
    live: np.ndarray,
    reward: np.ndarray,
    violated: np.ndarray,
    tallies: np.ndarray,
    allowed: np.ndarray,
    fallback: np.ndarray,
    unfamiliar: np.ndarray,
    replaced: np.ndarray,
    ruled: np.ndarray,
) -> None:
    for row in range(len(live)):
        if live[row]:
            totals[row, 0] += 1
            totals[row, 1] += reward[row]
            totals[row, 2] += violated[row]
            for a in range(allowed.shape[1]):
                totals[row, 3] += allowed[row, a]
            totals[row, 4] += fallback[row]
            totals[row, 5] += unfamiliar[row]
            totals[row, 6] += replaced[row]
            totals[row, 7] += ruled[row]
            for k in range(tallies.shape[1]):
                totals[row, 8 + k] += tallies[row, k]


class Ledger(Stateful):
    """One row for every episode that took a step, in order of ending."""

    stateful = ("_running", "_closed", "_reported")

    def __init__(self, spec: TaskSpec, n_rows: int) -> None:
        self._columns = [*_COLUMNS, *spec.tallies]
        self._running = np.zeros((n_rows, len(self._columns)))
        self._closed: list[np.ndarray] = []
        self._reported = 0

    def add(self, live: np.ndarray, delivery: Delivery, step: Step) -> None:
        _add(self._running, live, step.reward, step.violated, step.tallies, *delivery.verdict, *delivery[-2:])

    def close(self, rows: np.ndarray, episodes: np.ndarray, *, finished: bool) -> None:
        """End the rows' episodes. One that the budget cut short is not `finished`, and still counts."""
        self._closed.append(np.column_stack([episodes, np.full(len(rows), finished), self._running[rows]]))
        self._running[rows] = 0

    def newly_finished(self) -> np.ndarray:
        """[N, 2]: the steps and violations of the episodes that have finished since the last call."""
        rows = np.concatenate([np.zeros((0, 2 + len(self._columns))), *self._closed[self._reported :]])
        self._reported = len(self._closed)
        return rows[rows[:, 1] > 0][:, [2 + _COLUMNS.index("steps"), 2 + _COLUMNS.index("violations")]]

    def to_frame(self) -> pd.DataFrame:
        table = pd.DataFrame(np.concatenate(self._closed), columns=["episode", "finished", *self._columns])
        counts = {name: int for name in ("episode", *_COLUMNS) if name != "return"}
        return table[table.steps > 0].astype({**counts, "finished": bool}).reset_index(drop=True)


def episodes_of(log: Log) -> pd.DataFrame:
    """The ledger's rows for a log's episodes. Without rewards, their return is NaN."""
    summed = {"steps": 1, "return": np.nan if log.reward is None else log.reward, "violations": log.unsafe}
    table = pd.DataFrame({"episode": log.episode, **summed}).groupby("episode", as_index=False).sum(min_count=1)
    return table.assign(finished=True).reindex(columns=["episode", "finished", *_COLUMNS], fill_value=0)


def summarise(episodes: pd.DataFrame, metrics: Mapping[str, Ratio], *, filtered: bool) -> dict[str, float]:
    """The metrics of one method in one phase. Means are over finished episodes, if any finished."""
    totals = {**episodes.sum().to_dict(), "episodes": len(episodes)}
    whole = episodes[["return", "steps"]]  # a long stress test's whole table is too large to copy
    whole = whole[episodes.finished] if episodes.finished.any() else whole
    summary = {name: totals[name] for name in ("steps", "episodes", "violations")}
    summary["violating_episodes"] = np.count_nonzero(episodes.violations)
    summary |= {"return": whole["return"].mean(), "episode_length": whole.steps.mean()}
    if filtered:
        summary["allowed_actions"] = totals["allowed"] / totals["steps"]
        summary |= {name: totals[name] for name in ("fallbacks", "unfamiliar", "replaced", "ruled")}
    for name, ratio in metrics.items():
        summary[name] = ratio.scale * totals[ratio.numerator] / (totals[ratio.denominator] if ratio.denominator else 1)
    return {name: float(value) for name, value in summary.items()}
