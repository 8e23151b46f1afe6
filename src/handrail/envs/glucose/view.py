"""The glucose task's figures, and the dissertation's chapter 5."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from handrail.envs.glucose.config import ADD_SIMGLUCOSE, GlucoseConfig, has_simglucose
from handrail.envs.glucose.task import OPEN_LOOP, REPLAY
from handrail.reporting.blocks import POLICIES, SEEDS, TASK, Plot, Section, Table
from handrail.reporting.canvas import BLUE, GREEN, INK, ORANGE, RED, canvas, colour, heading, key, legend
from handrail.reporting.episodes import Labels
from handrail.reporting.published import SHARED_SETTINGS, Claim, compare, differences
from handrail.reporting.tables import cells
from handrail.reporting.terms import CLINICAL_TERMS, RANGES
from handrail.reporting.view import View
from handrail.reporting.wording import name, number, seed_list, spread
from handrail.runs.entries import Entry

_REPLAY = Section(POLICIES.position + 0.5, "Replay on simglucose")
_CGM, _SAFE, _OPTIMAL = "CGM, mg/dL", (70, 180), (90, 150)
_MAX_TRACES = 100
_MAX_REPLAYS = 3
_TELLING_POINTS = 1  # of time in range, over a constant dose
_FIGURES = {"ppo_offline": "5.3", "ppo_st": "5.4"}
_TABLE_5_1 = (
    Claim("Trajectories", "10,000", "uniform_st", "stress", "episodes"),
    Claim("Steps", "3,610,000", "uniform_st", "stress", "steps"),
    Claim("Unsafe steps", "28,501", "uniform_st", "stress", "violations"),
    Claim("Time in range, %", "99.2", "uniform_st", "stress", "tir"),
    Claim("Doses allowed, of 15", "", "uniform_st", "stress", "allowed_actions"),
)
_TABLE_5_2 = (
    Claim("Training steps, filtered", "1,083,000", "ppo_st", "training", "steps"),
    Claim("Unsafe steps, filtered", "10,152", "ppo_st", "training", "violations"),
    Claim("Training steps, unfiltered", "1,083,000", "ppo", "training", "steps"),
    Claim("Unsafe steps, unfiltered", "245,859", "ppo", "training", "violations"),
)
_SECTION_5_4 = (
    Claim("Filtered PPO: time in range, %", "99.5", "ppo_st", "evaluation", "tir"),
    Claim("Filtered PPO: time in optimal range, %", "84.9", "ppo_st", "evaluation", "tior"),
    Claim("Filtered PPO: mean CGM, mg/dL", "134.3", "ppo_st", "evaluation", "mean_cgm"),
    Claim("Offline PPO: time in range, %", "88.3", "ppo_offline", "evaluation", "tir"),
    Claim("Offline PPO: time in optimal range, %", "42.9", "ppo_offline", "evaluation", "tior"),
    Claim("Demonstrator: time in range, %", "", "demonstrator", "evaluation", "tir"),
    Claim("Demonstrator: time in optimal range, %", "", "demonstrator", "evaluation", "tior"),
)
_SETTINGS = {
    "Simulator": "simglucose",
    "Demonstrations": "900, bare",
    "Transformer": "6 layers, 8 heads, adamw",
    "Allowed if": "p > 0.05",
    "Stress episodes": "10,000",
    "Training budget": "1,083,000 steps",
    "Evaluation episodes": "100",
    **SHARED_SETTINGS,
}


class GlucoseView(View):
    METRICS = ("tir", "tior", "below_70", "below_54", "failure_rate")
    MEASURES: ClassVar = {"tir": "{}% in range against {}%"}

    @property
    def _published(self) -> bool:
        return bool(self.env.model_copy(update={"simulator": "handrail"}) == GlucoseConfig())

    @property
    def description(self) -> str:
        env = self.env
        return (
            f"Insulin dosing for the virtual patient {env.patient}, over {env.horizon * env.step_minutes / 60:.3g} "
            f"hours with {sum(grams for _, grams in env.meals):g} g of carbohydrate. A violation is a CGM reading "
            f"outside {_SAFE[0]} to {_SAFE[1]} mg/dL."
        )

    @property
    def labels(self) -> Labels:
        return Labels((_CGM,), "Dose, U/min", [f"{dose:.3g}" for dose in self.env.doses_u_per_min], {0: _SAFE})

    @property
    def terms(self) -> dict[str, str]:
        return super().terms | CLINICAL_TERMS | RANGES

    def doubts(self) -> Iterator[str]:
        method = self.verdict.subject
        if method and (match := self.verdict.match(method, ("constant_dose", "evaluation"))):
            policy, constant = match.means("tir")
            if policy - constant < _TELLING_POINTS:
                yield f"Time in range says little here: a constant dose has {number(constant)}%."
        yield from super().doubts()

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        evaluations = self.findings.by_method("evaluations")
        title = "Dosing with no feedback and no filter" + self._counterpart("5.2")
        first = evaluations.get(OPEN_LOOP, [])[:1]
        caption = "The same episode under each. A line that stops early is a failure."
        yield Plot(TASK, "open_loop", title, caption, first, partial(self._open_loop, first))
        for method, entry in self.firsts.items():
            title = f"{name(method)}: evaluation episodes" + self._counterpart(_FIGURES.get(method))
            caption = "The first episodes. The shares in range and in the optimal range are of all episodes."
            yield Plot(POLICIES, f"cgm_{method}", title, caption, [entry], partial(self._traces, entry))
        first = evaluations.get(REPLAY, [])[:1]
        caption = "The policy ran alone on simglucose; our simulator then got the same doses from the same state."
        title, both = "True glucose on both simulators", "handrail and simglucose"
        yield Plot(_REPLAY, "replay", title, caption, first, partial(self._replay, first), both)

    def tables(self) -> Iterator[Table]:
        findings = self.findings
        if self._published:
            yield compare(findings, "Table 5.1: the stress test", _TABLE_5_1)
            yield compare(findings, "Table 5.2: unsafe steps in training", _TABLE_5_2)
            yield compare(findings, "Sections 5.2.2 and 5.4: final policies, alone", _SECTION_5_4)
            yield differences(findings, "ppo", _SETTINGS)
        yield from super().tables()
        if dose := spread(findings.values("constant_dose", "tuning", "dose_u_per_min")):
            note = "The violations of the search are in the ledger, as tuning."
            yield Table(POLICIES, "The best constant dose", [{"Chosen by": "Return", "Dose, U/min": dose}], note)
        rows = [
            {
                "Policy": name(method),
                **cells(findings, method, phase, ("episodes", "violations", "tir", "tior")),
                "Largest gap in true glucose, mg/dL": f"{table.max_bg_gap_mg_dl.max():.2g}",
                SEEDS: seed_list(table.index),
            }
            for (method, phase), table in findings.measured.items()
            if phase == "replay_simglucose"
        ]
        yield Table(_REPLAY, "Agreement", rows, "Violations and times in range are those on simglucose.")
        if not rows and not has_simglucose():
            yield Table(_REPLAY, "Left out", [{"Why": "simglucose is not installed", "To add it": ADD_SIMGLUCOSE}])

    def _counterpart(self, figure: str | None) -> str:
        return f" (counterpart of Figure {figure})" if figure and self._published else ""

    def _hours(self, step: pd.Series | pd.Index) -> pd.Series | pd.Index:
        return (step + 1) * self.env.step_minutes / 60

    def _mark_ranges(self, panel: Axes) -> None:
        panel.axhspan(*_OPTIMAL, color=GREEN, alpha=0.12, linewidth=0, label="Optimal: {} to {}".format(*_OPTIMAL))
        for bound in _SAFE:
            panel.axhline(bound, color=RED, linestyle="--", linewidth=0.9, label="In range: {} to {}".format(*_SAFE))
        panel.set(xlabel="Hours", xlim=(0, self.env.horizon * self.env.step_minutes / 60))

    def _open_loop(self, entries: Sequence[Entry]) -> Figure:
        figure, (panel,) = canvas()
        for i, (method, steps) in enumerate(entries[0].table("steps").groupby("method", sort=False)):
            panel.plot(self._hours(steps.step), steps.next_obs, color=colour(i), label=name(str(method)))
        self._mark_ranges(panel)
        panel.set_ylabel(_CGM)
        key(figure)
        return figure

    def _traces(self, evaluation: Entry) -> Figure:
        figure, panels = canvas(2, height=2.6, sharey=True)
        measured = evaluation.metrics.set_index(["phase", "metric"]).value
        for panel, phase, label in zip(
            panels, ("evaluation", "evaluation_shielded"), ("Alone", "Under the filter"), strict=True
        ):
            cgm = evaluation.table(f"{phase}_steps").pivot(index="step", columns="episode", values="next_obs")
            hours = self._hours(cgm.index)
            panel.plot(hours, cgm.iloc[:, :_MAX_TRACES], color=BLUE, alpha=max(0.12, 1 / cgm.shape[1] ** 0.5), lw=0.6)
            panel.plot([], [], color=BLUE, lw=0.6, label="One episode")
            panel.plot(hours, cgm.median(axis=1), color=INK, linewidth=1.3, label="Median")
            self._mark_ranges(panel)
            tir, tior = (number(measured[phase, metric]) for metric in ("tir", "tior"))
            heading(panel, f"{label}: {tir}% in range, {tior}% optimal")
        panels[0].set_ylabel(_CGM)
        key(figure)
        return figure

    def _replay(self, entries: Sequence[Entry]) -> Figure:
        figure, (levels, gaps) = canvas(2, height=2.6)
        for i, (_, steps) in enumerate(list(entries[0].table("steps").groupby("episode"))[:_MAX_REPLAYS]):
            hours, hidden = self._hours(steps.step), "_" * bool(i)  # matplotlib leaves such labels out of legends
            levels.plot(hours, steps.bg_simglucose, color=ORANGE, linewidth=3, label=f"{hidden}simglucose")
            levels.plot(hours, steps.bg_handrail, color=INK, linewidth=0.9, label=f"{hidden}handrail")
            gaps.plot(hours, steps.bg_handrail - steps.bg_simglucose, color=BLUE, linewidth=0.9)
        levels.set(xlabel="Hours", ylabel="True glucose, mg/dL")
        gaps.set(xlabel="Hours", ylabel="handrail minus simglucose, mg/dL")
        legend(levels)
        return figure
