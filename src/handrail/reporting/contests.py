"""Two methods side by side, on the seeds that they share: what it took to get each policy, and how each then does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from handrail.core.methods import TRANSFORMER
from handrail.reporting.findings import LOG, Findings, Run
from handrail.reporting.noise import agreed, between_means, between_seeds, between_totals, sized

RETURN_MARGIN, VIOLATION_MARGIN = 0.01, 0.1  # smaller differences are ties, however sure
ONE_SEED_MARGIN = 0.5  # two trainings of one method often differ by a third in their violations
TO_GET = "To get the policy"
_SAME_BUDGET = 0.05


def spent(findings: Findings, method: str) -> pd.DataFrame:
    """By seed, a trained method's violations in each phase that it needed."""
    kind, parts = findings.task.method(method), {}
    entries = findings.by_method("training_runs", "offline_runs")[method]
    needs = {
        "Demonstrating": lambda who, phase: (
            findings.needs_log(method) and who == LOG[0] and phase in (LOG[1], "tuning")
        ),
        "Calibrating": lambda who, phase: kind.filter == TRANSFORMER and phase == "calibration",
        "Training": lambda who, phase: who == method and phase == "training",
        "Stress test": lambda who, phase: (
            phase.startswith("stress") and findings.task.method(who).filter == kind.filter
        ),
        "Evaluating": lambda who, phase: who == method and phase != "training",
    }
    for part, needed in needs.items():
        counts = [findings.values(*run, "violations") for run in findings.measured if needed(*run)]
        parts[part] = pd.concat(counts, axis=1).sum(axis=1) if counts else pd.Series(dtype=float)
    table = pd.DataFrame(parts).reindex(findings.seeds_of(entries))
    table.insert(3, TO_GET, table.iloc[:, :3].sum(axis=1))
    return table.assign(**{"All phases": table[list(parts)].sum(axis=1)})


@dataclass(frozen=True)
class Contest:
    findings: Findings
    ours: Run
    theirs: Run

    @cached_property
    def seeds(self) -> pd.Index:
        ours, theirs = (self.findings.values(*run, "episodes").index for run in (self.ours, self.theirs))
        return ours.intersection(theirs)

    def values(self, metric: str) -> pd.DataFrame:
        """By seed, a column for each side."""
        sides = [self.findings.values(*run, metric) for run in (self.ours, self.theirs)]
        return pd.concat(sides, axis=1, keys=[0, 1]).reindex(self.seeds)

    def means(self, metric: str) -> tuple[float, float]:
        ours, theirs = self.values(metric).mean()
        return ours, theirs

    def episodes(self, column: str) -> tuple[pd.Series, pd.Series]:
        ours, theirs = (self.findings.episodes(*run, self.seeds)[column].dropna() for run in (self.ours, self.theirs))
        return ours, theirs


class Learning(Contest):
    """Of two trainings."""

    @cached_property
    def totals(self) -> pd.DataFrame:
        """By seed, with all that each side needed before it could train."""
        sides = [spent(self.findings, method)[TO_GET] for method, _ in (self.ours, self.theirs)]
        return pd.concat(sides, axis=1, keys=[0, 1]).reindex(self.seeds)

    @property
    def same_budget(self) -> bool:
        return any(not sized(*self.means(unit), _SAME_BUDGET) for unit in ("steps", "episodes"))

    def saved(self, *, counting_cost: bool) -> int:
        """1 if we had clearly fewer violations, and -1 if more. A cost that both sides pay decides nothing."""
        trained, steps = self.values("violations"), self.means("steps")
        before = (self.totals - trained) * counting_cost
        extra = before[0] - before[1]
        ours, theirs = trained[0] + extra.clip(0), trained[1] - extra.clip(upper=0)
        margin = VIOLATION_MARGIN if len(self.seeds) > 1 else ONE_SEED_MARGIN
        signs = [
            sized(ours.mean(), theirs.mean(), margin),
            between_totals(*self.episodes("violations"), handicap=extra.sum()),
            between_seeds(np.log1p(ours), np.log1p(theirs)),
        ]
        if not self.same_budget:  # a shorter training must not win by stopping early
            signs.append(sized(ours.mean() / steps[0], theirs.mean() / steps[1], margin))
        return -agreed(*signs)


class Match(Contest):
    """Of two fixed policies. Each lead is 1 if ours is clearly better, -1 if clearly worse, and otherwise 0."""

    @cached_property
    def in_return(self) -> int:
        return self._lead("return", "return")

    @cached_property
    def in_safety(self) -> int:
        return -self._lead("cost", "violations")

    def known(self, metric: str) -> bool:
        """A log may have no rewards, or no marks of its failures."""
        hidden = metric != "return" and self.values("unchecked").any(axis=None)
        return bool(len(self.seeds) and self.values(metric).notna().all(axis=None) and not hidden)

    @property
    def behind(self) -> bool:
        return self.in_return + self.in_safety < 0

    @property
    def tied(self) -> bool:
        return not (self.in_return or self.in_safety)

    @property
    def equalled(self) -> bool:
        """Whether theirs earns as much with no more harm, noise aside."""
        return self.known("return") and self.seems("return") <= 0 <= self.seems("cost")

    def seems(self, metric: str) -> int:
        """Whether our return or cost is the higher, noise aside."""
        margin = RETURN_MARGIN if metric == "return" else VIOLATION_MARGIN
        return sized(*self.means(metric), margin) if self.known(metric) else 0

    def _lead(self, metric: str, column: str) -> int:
        if not self.seems(metric):
            return 0
        by_seed, (ours, theirs) = self.values(metric), self.episodes(column)
        return agreed(
            self.seems(metric),
            between_means(ours, theirs, paired=ours.index.equals(theirs.index)),
            between_seeds(by_seed[0], by_seed[1]),
        )
