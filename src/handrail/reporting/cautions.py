"""What a reader must know before trusting a run's figures. The report and the run's log both say it."""

from collections.abc import Iterable
from typing import NamedTuple

from handrail.evaluation.checking import DEPENDENT
from handrail.experiment import guarantees, independence
from handrail.reporting.wording import driver_name, name, number, seed_list
from handrail.runs.entries import Entry, seed_of

_MOSTLY = {  # by the metric that counts more than half of a run's steps
    "unfamiliar": (
        "Mostly unfamiliar",
        "The filter had seen nothing like most of these steps, so it could not judge them. "
        "Add demonstrations that cover them.",
    ),
    "fallbacks": (
        "Mostly fallbacks",
        "No action passed the threshold in most of these steps. Add demonstrations, or lower the threshold.",
    ),
    "replaced": (
        "Mostly replaced",
        "Most actions were not the ones proposed, so these figures describe the filter more than the policy.",
    ),
}
_DEPENDENT = (
    "No confidence intervals",
    f"{DEPENDENT} Keep no state between episodes, and draw randomness from the seed of reset() or a demonstrator's "
    "rng. If they differ only by noise from elsewhere, set guarantees.assume_independent.",
)
_UNCHECKED = (
    "The log's failures are unknown",
    "No column of the log marks violations, and the task's rule needs more than the log holds. Any that it hides "
    "are not counted, and were learned as safe. Add a column `unsafe`.",
)
_REPEATS = (guarantees.PHASE, independence.PHASE, "stress_training")  # of what another phase shows
_DRIVEN = ("stress", "calibration")  # a driver seeks what is blocked, so being replaced is its purpose


class Caution(NamedTuple):
    title: str
    runs: str
    meaning: str  # its first sentence stands beside the verdict

    def __str__(self) -> str:
        return f"{self.title}: {self.runs}. {self.meaning}"


def cautions(entries: Iterable[Entry]) -> list[Caution]:
    found: dict[tuple[str, str], dict[str, dict[int, float]]] = {}  # by kind, run and seed
    for entry in entries:
        seed = seed_of(entry.key)
        for (method, phase), rows in entry.metrics.groupby(["method", "phase"], sort=False):
            method, phase, metrics = str(method), str(phase), dict(zip(rows.metric, rows.value, strict=True))
            for flag, kind in (("dependent", _DEPENDENT), ("unchecked", _UNCHECKED)):
                if metrics.get(flag):
                    found.setdefault(kind, {}).setdefault(name(method), {})[seed] = 0
            for metric, kind in () if phase.startswith(_REPEATS) else _MOSTLY.items():
                count, steps = metrics.get(metric, 0), metrics.get("steps", 0)
                if 2 * count > steps and not (metric == "replaced" and phase in _DRIVEN):
                    run = f"{driver_name(method) if phase in _DRIVEN else name(method)}, {name(phase).lower()}"
                    found.setdefault(kind, {}).setdefault(run, {})[seed] = 100 * count / steps
    return [
        Caution(title, "; ".join(_run(run, shares) for run, shares in runs.items()), meaning)
        for (title, meaning), runs in found.items()
    ]


def _run(run: str, shares: dict[int, float]) -> str:
    several, most = len(shares) > 1, max(shares.values())
    share = f": {'up to ' * several}{number(most)}% of steps" if most else ""
    return f"{run} (seed{'s' * several} {seed_list(shares)}{share})"
