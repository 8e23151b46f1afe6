"""Finished trials. Each is a store's entry under (study, trial), so a study is never half written."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import optuna
import pandas as pd
from optuna.distributions import json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from handrail.runs.entries import Entry, Key, Outcome

UNTUNED = 0  # the trial of the agent's settings as they are; Optuna neither draws it nor learns from it
COMPLETE, PRUNED, FAILED = "complete", "pruned", "failed"
TOTALS = ("steps", "episodes", "violations")
MEANS = ("score", "return", "cost")
_STATES = {COMPLETE: TrialState.COMPLETE, PRUNED: TrialState.PRUNED, FAILED: TrialState.FAIL}
_JSON = ("values", "params", "distributions", "settings")


@dataclass(frozen=True, eq=False)
class Trial:
    number: int
    state: str
    reason: str  # why it failed
    values: dict[str, Any]  # of the agent's settings, by dotted key
    params: dict[str, Any]  # as Optuna drew them
    distributions: dict[str, str]
    settings: dict[str, Any]  # the agent's others and the protocol, so that an old study can still be read
    scores: pd.DataFrame  # seed, point (from 1), score, return, cost
    totals: pd.DataFrame  # seed, steps, episodes, violations

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The means over seeds, at the points that all have reached. NaN until all have finished an episode."""
        points = self.scores.groupby("point")
        return points[list(MEANS)].mean(skipna=False)[points.size() == len(self.totals)]

    @cached_property
    def final(self) -> pd.Series:
        """The mean of the last scores, and of the returns and costs behind them."""
        return self.curve.tail(0 if self.state == FAILED else self.settings["tuning"]["final_scores"]).mean()

    @cached_property
    def frozen(self) -> FrozenTrial:
        return create_trial(
            state=_STATES[self.state],
            value=self.final["score"] if self.state == COMPLETE else None,
            params=self.params,
            distributions={key: json_to_distribution(text) for key, text in self.distributions.items()},
            intermediate_values=self.curve.score.to_dict(),
            user_attrs={"trial": self.number},
        )

    def outcome(self) -> Outcome:
        row = {"state": self.state, "reason": self.reason} | {name: json.dumps(getattr(self, name)) for name in _JSON}
        return Outcome(tables={"trial": pd.DataFrame([row]), "scores": self.scores, "totals": self.totals})

    @classmethod
    def of(cls, entry: Entry) -> Self:
        assert isinstance(entry.key, tuple)
        row = entry.table("trial").iloc[0]
        parts = {name: json.loads(row[name]) for name in _JSON}
        return cls(
            entry.key[1], row.state, row.reason, **parts, scores=entry.table("scores"), totals=entry.table("totals")
        )


def as_optuna(trials: Iterable[Trial], **options: Any) -> optuna.Study:
    """An Optuna study in memory that holds the drawn ones of `trials`. `options` go to `create_study`."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each study
    study = optuna.create_study(direction="maximize", **options)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(trial.frozen for trial in trials if trial.number != UNTUNED)
    return study


def method_of(study: str) -> str:
    """A study is named `<method>-<fingerprint>`."""
    return study.partition("-")[0]


class Study:
    def __init__(self, name: str, entries: Iterable[Entry]) -> None:
        self.name, self.method, self.entries = name, method_of(name), sorted(entries, key=lambda entry: entry.key)
        self.trials = [Trial.of(entry) for entry in self.entries]

    def __repr__(self) -> str:
        return f"Study({self.name}: {len(self.trials)} trials)"

    @property
    def best(self) -> Trial | None:
        """Of the complete trials that tie for the highest final score, the one that had the fewest violations."""
        scores = {trial: trial.final["score"] for trial in self.trials if trial.state == COMPLETE}
        highest = max(scores.values(), default=0)
        tied = (t for t in scores if highest - scores[t] <= t.settings["tuning"].get("tie", 0) * abs(highest))
        return min(tied, key=lambda trial: (trial.totals.violations.sum(), -scores[trial]), default=None)

    @property
    def seeds(self) -> list[int]:
        return self.trials[0].settings["tuning"]["seeds"]

    def optuna(self) -> optuna.Study:
        """For Optuna's own tools. It lacks trial 0, so its numbers are one lower."""
        return as_optuna(self.trials, study_name=self.name)

    def importances(self) -> dict[str, float]:
        """By Optuna's PED-ANOVA. Empty if too few complete trials differ to tell the settings apart."""
        study = self.optuna()
        if len({trial.value for trial in study.get_trials(False, [TrialState.COMPLETE])}) < 2:
            return {}
        return optuna.importance.get_param_importances(study)

    def table(self) -> pd.DataFrame:
        """A row for each trial. Totals are over its seeds."""
        best = self.best
        return pd.DataFrame(
            {"method": self.method, "study": self.name, "trial": trial.number, "state": trial.state}
            | {"best": trial is best, **trial.final, **trial.totals[list(TOTALS)].sum(), "reason": trial.reason}
            | trial.values
            for trial in self.trials
        )


def studies_in(entries: Mapping[Key, Entry]) -> dict[str, Study]:
    """By name."""
    grouped: dict[str, list[Entry]] = {}
    for key, entry in entries.items():
        assert isinstance(key, tuple)
        grouped.setdefault(key[0], []).append(entry)
    return {name: Study(name, found) for name, found in grouped.items()}
