"""The pipelines `<task>_<branch>`, which a task with an environment has beside its own."""

from typing import NamedTuple


class Comparison(NamedTuple):
    """The datasets of a branch that draws one table and one figure from one store."""

    store: str
    table: str
    figure: str


BRANCHES = {"rivals": ("safe_data", "rivals"), "sweep": ("sweep",), "tuning": ("tuning",)}  # each with its stages
COMPARISONS = Comparison("rival_runs", "rivals", "rivals_figure"), Comparison("sweep_runs", "sweep", "sweep_figure")
