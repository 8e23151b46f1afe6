"""What is shown for each type of environment. A type that is not listed gets the generic view."""

from collections.abc import Sequence
from dataclasses import replace

from handrail.envs.cohort.view import CohortView
from handrail.envs.glucose.view import GlucoseView
from handrail.envs.glucose_logs.config import LogsConfig
from handrail.envs.glucose_logs.view import LogsView
from handrail.envs.gridworld.view import GridworldView
from handrail.envs.navigation.view import NavigationView
from handrail.envs.point.view import PointView
from handrail.experiment.plan import BasePlan
from handrail.reporting.blocks import Plot
from handrail.reporting.findings import Findings
from handrail.reporting.view import View
from handrail.runs.store import Store

VIEWS: dict[str, type[View]] = {
    "gridworld": GridworldView,
    "glucose": GlucoseView,
    "glucose_cohort": CohortView,
    "point": PointView,
    "navigation": NavigationView,
}


def view_of(findings: Findings) -> View | LogsView:
    if isinstance(findings.task, LogsConfig):
        return LogsView(findings)
    return VIEWS.get(findings.task.env.type, View)(findings)


def shown_by(view: View | LogsView) -> list[Plot]:
    return [replace(plot, view=view) for plot in view.plots() if plot.sources]


def plots_of(stage: str, plan: BasePlan, stores: Sequence[Store]) -> list[Plot]:
    """The plots that a stage draws from the current entries of `stores`."""
    return [plot for plot in shown_by(view_of(Findings.gather(plan, stores))) if plot.section.stage == stage]
