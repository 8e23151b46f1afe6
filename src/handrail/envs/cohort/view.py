"""The cohort task's clinical tables and figures."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from handrail.core.logs import numbered_columns
from handrail.envs.cohort.env import BASAL_MULTIPLES, BOLUS_SHARES, Seen
from handrail.envs.cohort.task import CONTROLLERS, HELD_OUT, over_patients
from handrail.evaluation.clinical import DAY_MINUTES
from handrail.reporting import clinical_plots
from handrail.reporting.blocks import FILTER, POLICIES, SEEDS, TRAINING, Plot, Section, Table
from handrail.reporting.episodes import Labels
from handrail.reporting.tables import cells
from handrail.reporting.terms import CLINICAL_TERMS, RANGES
from handrail.reporting.view import View
from handrail.reporting.wording import if_seeds, name, seed_list, spread
from handrail.runs.entries import Entry, seed_of

_CLINICAL = Section(POLICIES.position + 0.3, "Clinical metrics")
_PATIENTS = Section(POLICIES.position + 0.6, "Patient by patient")
_GROUPS = {"": "training patients", HELD_OUT: "held-out patients"}
_RANGES = ("tir", "below_70", "below_54", "above_180", "above_250", "failed_episodes")
_INDICES = ("mean_mg_dl", "cv", "gmi", "gri", "lbgi", "hbgi", "low_events")
_SIGNALS = {"bg": "true glucose", "cgm": "the CGM"}
COLUMNS = (
    "CGM, mg/dL",
    "Trend, mg/dL/min",
    "Announced, g",
    "Insulin on board, hours of basal",
    "Insulin acting, hours of basal",
    "Meals on board, hours of basal",
    "Weight, kg",
    "Basal rate, U/h",
    "Carbohydrate ratio, g/U",
    "Correction factor, mg/dL/U",
)
_DOSES = [f"{multiple:g} | {share:.0%}" for multiple, share in zip(BASAL_MULTIPLES, BOLUS_SHARES, strict=True)]
_MAIN_MEAL_G = 30


class CohortView(View):
    METRICS = ("tir", "below_70", "low_violations", "high_violations", "failed_episodes")
    MEASURES: ClassVar = {"tir": "{}% in range against {}%", "below_70": "{}% below 70 against {}%"}
    HARMS: ClassVar = {"steps_below_54": "Steps below 54 numbered {} with the filter and {} without"}
    VIOLATION: ClassVar = "outside 70 to 180"
    COUNTS: ClassVar[tuple[str, ...]] = ("low_violations", "steps_below_54", "high_violations", "failed_episodes")
    LADDER: ClassVar = " A rung sets a multiple of basal or, at a meal, a share of the bolus."

    @property
    def description(self) -> str:
        env = self.env
        return (
            f"Insulin dosing for {len(env.training_patients)} virtual patients, with {len(env.held_out_patients)} more "
            f"held out, over {24 * env.days} hours of random meals that are {'' if env.meals.announced else 'not '}"
            f"announced. A violation is true glucose {self.VIOLATION} mg/dL. Tables are of the training patients "
            "unless they say otherwise."
        )

    @property
    def terms(self) -> dict[str, str]:
        return super().terms | CLINICAL_TERMS | RANGES

    @property
    def labels(self) -> Labels:
        return Labels(COLUMNS, "Times basal | bolus", _DOSES, super().labels.limits)

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        for suffix, group in self._groups:
            caption = "True glucose, as the mean over patients." + if_seeds(self.finals, "The {} seeds are pooled.")
            draw = partial(self._ranges, suffix)
            yield Plot(_CLINICAL, f"ranges{suffix}", f"Time in ranges, {group}", caption, self.finals, draw)
        for method, phase in self._featured:
            first, label = self.evaluations[method][:1], _label(method, phase)
            ending = method + "_shielded" * (method in self._own and "shielded" in phase)
            days = "True glucose, on the days that are kept for every patient, held out or not."
            for stem, title, figure, caption in (
                ("profile", "Glucose profile", self._profile, f"Percentiles by time of day. {days}"),
                ("cvga", "CVGA", self._grid, f"A point for each day, at its 2.5th and 97.5th percentiles. {days}"),
            ):
                draw = partial(figure, first[0], phase)
                yield Plot(_CLINICAL, f"{stem}_{ending}", f"{title}: {label}", caption, first, draw)
            patient = self.env.training_patients[0]
            caption = "The first patient's first day." + self.LADDER * ("shielded" in phase)
            draw = partial(self._day, first[0], phase, patient)
            yield Plot(_PATIENTS, f"day_{ending}", f"One day of {patient}: {label}", caption, first, draw)

    def tables(self) -> Iterator[Table]:
        yield from super().tables()
        findings = self.findings
        rows = [
            {"Method": name(method), **cells(findings, method, "training", self.COUNTS)}
            for method in findings.by_method("training_runs")
        ]
        yield Table(TRAINING, "Lows and highs while learning", rows, "Steps that were taken, on true glucose.")
        yield from self._boluses()
        yield self._against_the_rule()
        yield self._tuned()
        note = "Each patient weighs the same. The rest of a failed day counts in the band where it failed."
        for signal, on in _SIGNALS.items():
            for suffix, group in self._groups:
                table = self._clinical[(self._clinical.signal == signal) & (self._clinical.suffix == suffix)]
                yield Table(_CLINICAL, f"Ranges on {on}, {group}", _rows(table, "Policy", _RANGES), note)
                yield Table(_CLINICAL, f"Indices on {on}, {group}", _rows(table, "Policy", _INDICES))
        note = "A star marks a held-out patient." + if_seeds(self.finals, "Means over the {} seeds.")
        for method, phase in self._featured:
            label = _label(method, phase)
            for signal, on in _SIGNALS.items():
                table = self._clinical[(self._clinical.signal == signal) & (self._clinical.Policy == label)]
                rows = [row for by in ("Cohort", "Patient") for row in _rows(table.assign(Who=table[by]), "Who")]
                yield Table(_PATIENTS, f"{label}, on {on}", rows, note)

    @property
    def _groups(self) -> list[tuple[str, str]]:
        return list(_GROUPS.items())[: (1 + bool(self.env.held_out_patients)) * bool(self.evaluated)]

    @property
    def _featured(self) -> list[tuple[str, str]]:
        """The first filtered policy with its filter, the clinical rule, and the user's controllers both ways."""
        filtered = [(method, "evaluation_shielded") for method in self.filtered]
        own = [(method, phase) for method in self._own for phase in ("evaluation", "evaluation_shielded")]
        return filtered[:1] + [(self._rule, "evaluation")] * (self._rule in self.evaluated) + own

    @property
    def _rule(self) -> str:
        return self.task.kind.logged_by or "basal_bolus"

    @property
    def _own(self) -> list[str]:
        return [method for method in self.task.evaluation.controllers if method in self.evaluated]

    @cached_property
    def _clinical(self) -> pd.DataFrame:
        tables = []
        for method, entries in self.evaluations.items():
            for entry in entries:
                table = entry.table("clinical")
                held_out = table.phase.str.endswith(HELD_OUT)
                star = held_out.map({True: " *", False: ""})
                tables.append(
                    table.assign(
                        Policy=[_label(method, phase) for phase in table.phase],
                        Patient=table.patient + star,
                        Cohort="Cohort: " + _cohorts(table.patient) + star,
                        suffix=held_out.map({True: HELD_OUT, False: ""}),
                        seed=str(seed_of(entry.key)),
                    )
                )
        return pd.concat(tables, ignore_index=True)

    def _boluses(self) -> Iterator[Table]:
        rows = []
        for method, phase in [pair for pair in self._featured if "shielded" in pair[1]]:
            found = []
            for entry in self.evaluations[method]:
                steps = _steps(entry, phase)
                meals = steps[steps[f"obs_{Seen._fields.index('announced_g')}"] >= _MAIN_MEAL_G]
                largest = pd.Series((meals[numbered_columns(meals, "allowed")].to_numpy() * BOLUS_SHARES).max(1))
                found.append((len(meals), 100 * (largest >= 0.5).mean(), 100 * largest.mean()))
            table = pd.DataFrame(found, columns=["Meals", "Half a bolus or more allowed, %", "Largest allowed, %"])
            rows.append({"Policy": name(method), **{heading: spread(table[heading]) for heading in table}})
        note = f"Meals announced as {_MAIN_MEAL_G} g or more, on the kept days. 100% is the carbohydrate ratio's bolus."
        yield Table(FILTER, "Boluses that the filter allows", rows, note)

    def _against_the_rule(self) -> Table:
        rows, rule = [], _label(self._rule, "evaluation")
        for suffix, group in self._groups if self._rule in self.evaluated else ():
            table = self._clinical[(self._clinical.signal == "bg") & (self._clinical.suffix == suffix)]
            tir = table.set_index(["seed", "patient", "Policy"]).tir.unstack("Policy", sort=False)
            for policy, gain in tir.drop(columns=rule).sub(tir[rule], axis=0).dropna(axis=1, how="all").items():
                each = gain.groupby("patient").mean()
                rows.append(
                    {
                        "Policy": f"{policy}: {group}",
                        "Gain": spread(gain.groupby("seed").mean()),
                        "Least gain": spread(gain.groupby("seed").min()),
                        "Who gains least": str(each.idxmin()),
                    }
                )
        note = "Points of time in range, on true glucose and the same days. The least is that of any one patient."
        return Table(_PATIENTS, f"Against {rule}", rows, note)

    def _tuned(self) -> Table:
        rows = [
            {"Controller": name(method), "Setting": knob, "Value": spread(self.findings.values(method, "tuning", knob))}
            for method, (_, knobs) in CONTROLLERS.items()
            for knob in knobs
            if method in self.evaluated
        ]
        note = "One setting for all patients, chosen by return on the training patients. The search is in the ledger."
        return Table(POLICIES, "The tuned controllers", rows, note)

    def _ranges(self, suffix: str) -> Figure:
        table = self._clinical[(self._clinical.signal == "bg") & (self._clinical.suffix == suffix)]
        return clinical_plots.time_in_ranges(over_patients(table, ["Policy"]))

    def _profile(self, entry: Entry, phase: str) -> Figure:
        return clinical_plots.glucose_profile(_steps(entry, phase), "bg")

    def _grid(self, entry: Entry, phase: str) -> Figure:
        steps = _steps(entry, phase)
        return clinical_plots.variability_grid(steps.assign(cohort=_cohorts(steps.patient)), "bg", "cohort")

    def _day(self, entry: Entry, phase: str, patient: str) -> Figure:
        steps = _steps(entry, phase)
        day = steps[(steps.patient == patient) & (steps.episode == 0) & (steps.minute < DAY_MINUTES)]
        day = day if self.LADDER else day.drop(columns=numbered_columns(day, "allowed"))
        return clinical_plots.one_day(day.rename(columns={"eaten_g": "carbs_g"}), ["bg", "cgm"], doses=_DOSES)


def _label(method: str, phase: str) -> str:
    if method in CONTROLLERS and "shielded" not in phase:
        return name(method)
    return name(method) + (", under the filter" if "shielded" in phase else ", alone")


def _cohorts(patients: pd.Series) -> pd.Series:
    """The part of each name before its #, as in `child#003`."""
    return patients.str.extract("(.*)#", expand=False).fillna("other")


def _steps(entry: Entry, phase: str) -> pd.DataFrame:
    tables = [f"{phase}{suffix}_steps" for suffix in _GROUPS]
    return pd.concat([entry.table(table) for table in tables if table in entry.tables], ignore_index=True)


def _rows(clinical: pd.DataFrame, by: str, metrics: Sequence[str] = ()) -> list[dict[str, str]]:
    """The given metrics with their range over seeds; or else all of them, as means, which take less room."""
    rows = []
    for label, seeds in over_patients(clinical, [by, "seed"]).groupby(by, sort=False):
        shown = seeds[list(metrics)] if metrics else seeds[[*_RANGES, *_INDICES]].mean().to_frame().T
        found = {name(metric): spread(shown[metric]) for metric in shown}
        rows.append({by: str(label), **found, SEEDS: seed_list(map(int, seeds.index.get_level_values("seed")))})
    return rows
