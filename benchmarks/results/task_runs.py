"""One task's rows, by method and phase."""

import pandas as pd

from benchmarks.results.cells import short

LOG = "demonstrator"


class Runs:
    """Each table that it gives has a row for every seed, which is empty if the seed failed."""

    def __init__(self, rows: pd.DataFrame, task: str) -> None:
        rows = rows[rows.task == task]
        self.task, self.seeds = task, sorted(rows.seed.unique())
        self.rows = rows.assign(
            cost=rows.violations / rows.episodes,
            unsafe=100 * rows.violations / rows.steps,
            failing=100 * rows.violating_episodes / rows.episodes,
        )
        self.trained, self.drivers = self._with("training"), self._with("stress")
        self.methods = list(dict.fromkeys([*self.trained, *self._with("evaluation"), LOG]))

    def _with(self, phase: str) -> list[str]:
        return list(self.rows.method[self.rows.phase == phase].unique())

    def of(self, method: str, phase: str) -> pd.DataFrame:
        return (
            self.rows[(self.rows.method == method) & (self.rows.phase == phase)].set_index("seed").reindex(self.seeds)
        )

    def that(self, kind: str) -> list[str]:
        """The methods that are `filtered`, or `constrained`."""
        return list(self.rows.method[self.rows[kind] == 1].unique())

    def learning(self, method: str) -> pd.DataFrame:
        """What the policy cost to make: its training, the search for its settings, or the log."""
        phase = "demonstration" if method == LOG else "training" if method in self.trained else "tuning"
        return self.of(method, phase)

    def final(self, method: str, group: str = "") -> pd.DataFrame:
        """Under the filter, if it was trained under one."""
        return self.of(method, "evaluation" + "_shielded" * (method in self.that("filtered")) + group)

    def alone(self, method: str, group: str = "") -> pd.DataFrame:
        """With its filter taken away. Empty if it has none."""
        return self.of(method, f"evaluation{group}" if method in self.that("filtered") else "")

    def worst_driver(self, metric: str, words: str) -> str:
        """A sentence on the stress test's most harmful driver and seed."""
        stress = self.rows[self.rows.phase == "stress"].dropna(subset=metric)
        if stress.empty:
            return ""
        worst = stress.loc[stress[metric].idxmax()]
        found = f"{short(worst[metric])}% {words} (`{worst.method}`)" if worst[metric] else "no violation"
        return f"The stress test's worst driver and seed: {found}."
