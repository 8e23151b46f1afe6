"""Simpler filters fitted to the same demonstrations, to show what the Transformer adds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from handrail.core.demonstrations import Demonstrations
from handrail.core.drivers import Uniform
from handrail.core.errors import TooFewDemonstrations
from handrail.core.methods import TRANSFORMER
from handrail.core.protocols import Filter, Guard, Moment, Verdict
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import drive, filter_spec, fit, stress_episodes
from handrail.experiment.play import play
from handrail.runs.entries import Entry, Outcome

_ALWAYS = (TRANSFORMER, "behaviour_cloning", "mlp", "count_table")


def rivals_of(task: TaskConfig, used: Sequence[str]) -> dict[str, str | None]:
    """Each rival's filter. The task's oracle is not fitted, so it has none."""
    able = (name for name in (*_ALWAYS, *used) if not task.filter(name).unmet(filter_spec(task)))
    rivals: dict[str, str | None] = {"transformer" if name == TRANSFORMER else name: name for name in able}
    return rivals | ({"oracle": None} if task.kind.oracle() else {})


def _fit(task: TaskConfig, name: str, demos: Demonstrations, seed: int) -> Filter:
    oracle = task.kind.oracle() if name == "oracle" else None
    return oracle or fit(task, TRANSFORMER if name == "transformer" else name, demos, seed)


@dataclass
class _Compared:
    """Masks as `truth` does, and counts how `rival` would have judged each action on the same histories."""

    truth: Filter
    rival: Filter
    counts: Counter = field(default_factory=Counter)

    def start(self, n_rows: int) -> Guard:
        truth, rival = self.truth.start(n_rows), self.rival.start(n_rows)

        def guard(moment: Moment) -> Verdict:
            verdict = truth(moment)
            safe, allowed = verdict.allowed[moment.live], rival(moment).allowed[moment.live]
            self.counts.update(
                safe=safe.sum(),
                unsafe=(~safe).sum(),
                admitted=(allowed & ~safe).sum(),
                blocked=(safe & ~allowed).sum(),
            )
            return verdict

        return guard


def compare(task: TaskConfig, name: str, seed: int, stored: Entry) -> Outcome:
    """One rival at each share of the demonstrations, under each fixed driver of the stress test; or its refusal."""
    everything, episodes, rows = stored.demonstrations, task.rivals.episodes, []
    drivers = [driver for driver in stress_episodes(task) if driver not in ("adversary", "constant")]
    for count in sorted({int(np.ceil(share * everything.n_episodes)) for share in task.rivals.shares}):
        try:
            filter, found = _fit(task, name, everything.first(count), seed), {}
        except TooFewDemonstrations:
            rows.append((name, seed, count, "none", "refused", 1.0))
            continue
        for driver in drivers:
            played, _ = drive(task, driver, filter, episodes, seed, "rivals")
            found[driver] = played.metrics | {
                "unsafe_percent": 100 * played.metrics["violations"] / played.metrics["steps"]
            }
        if oracle := task.kind.oracle():
            compared = _Compared(oracle, filter)
            found["oracle_walks"] = play(
                task.env, Uniform(), compared, episodes, seed=seed, purpose="truth"
            ).metrics | {
                "unsafe_admitted_percent": 100 * compared.counts["admitted"] / max(1, compared.counts["unsafe"]),
                "safe_blocked_percent": 100 * compared.counts["blocked"] / compared.counts["safe"],
            }
        rows += [(name, seed, count, driver, *item) for driver, metrics in found.items() for item in metrics.items()]
    columns = ["rival", "seed", "demonstrations", "driver", "metric", "value"]
    return Outcome(tables={"comparison": pd.DataFrame(rows, columns=columns)})
