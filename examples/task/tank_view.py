"""The tank's words and figure in the report. In a module of their own, an edit to them redoes no job."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from handrail.reporting.blocks import POLICIES, Plot
from handrail.reporting.canvas import canvas
from handrail.reporting.view import View
from handrail.reporting.wording import name


class TankView(View):
    @property
    def description(self) -> str:
        return f"A tank that rain fills by {self.env.rain:g} a step. A violation is a level outside 0.2 to 0.8."

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        caption = "Means over the kept episodes, with no filter."
        yield Plot(POLICIES, "levels", "The level under each policy", caption, [*self.firsts.values()], self._levels)

    def _levels(self) -> Figure:
        figure, (panel,) = canvas()
        for method, entry in self.firsts.items():
            panel.plot(entry.table("evaluation_steps").groupby("step").next_obs.mean(), label=name(method))
        panel.set(xlabel="Step", ylabel="Level")
        figure.legend(frameon=False, loc="outside right center")
        return figure
