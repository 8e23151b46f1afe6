"""The safe_data and dataset_analysis stages."""

from dataclasses import replace

import numpy as np
import pandas as pd

from handrail.core.errors import HandrailError
from handrail.core.ledger import episodes_of, summarise
from handrail.core.protocols import TaskSpec
from handrail.experiment.components import make_demonstrator, make_env, opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import Played
from handrail.logs.analysis import coverage, signatures
from handrail.logs.failures import is_unchecked, violations
from handrail.logs.read import read_under
from handrail.runs.entries import Entry, Outcome


def demonstrate(task: TaskConfig, seed: int) -> Outcome:
    if task.demonstrations.file:
        return _from_file(task, make_env(task.env).spec)
    kind, search = task.kind, {}
    if kind.logged_by and not task.demonstrations.policy:
        search = kind.tune(kind.logged_by, seed)
        demonstrator = kind.on_task(kind.baseline(kind.logged_by, search), kind.groups(kind.logged_by)[""])[0]
    else:
        demonstrator = make_demonstrator(task, collecting=True)
    with opened(task.env, kind.collect_rows) as env:
        demos, ledger = kind.collect(env, demonstrator, seed)
    metrics = Played.of(ledger, env.spec, None).metrics | {"kept_episodes": demos.n_episodes}
    if kind.uncounted_episodes and not (kind.logged_by or task.demonstrations.policy):
        metrics["uncounted_episodes"] = kind.uncounted_episodes
    phases = {("demonstrator", "demonstration"): metrics} | ({("demonstrator", "tuning"): search} if search else {})
    return Outcome(phases, {"episodes": ledger}, demos)


def _from_file(task: TaskConfig, spec: TaskSpec) -> Outcome:
    """The phase's figures are those of the log's own episodes, failures included."""
    source, rule = task.demonstrations, task.kind.failure_rule(spec)
    demos = read_under(rule, str(source.file), source.read).check(spec.observations, spec.actions)
    ledger = episodes_of(demos.whole)
    metrics = summarise(ledger, {}, filtered=False) | {"kept_episodes": demos.n_episodes}
    # A version 1 file only counts the steps that it left out.
    metrics["steps"] = max(metrics["steps"], len(demos) + sum(demos.dropped.values()))
    metrics["violations"] = max(metrics["violations"], demos.dropped.get("unsafe", 0))
    if is_unchecked(demos.whole, rule):  # what shows in it is no count
        seen, _ = metrics.pop("violations"), metrics.pop("violating_episodes")
        metrics |= {"unchecked": 1} | ({"violations_seen": seen} if seen else {})
        ledger = ledger.assign(violations=np.nan)
    return Outcome({("demonstrator", "demonstration"): metrics}, {"episodes": ledger}, demos)


def analyse(task: TaskConfig, seed: int, stored: Entry) -> Outcome:
    """Checks the stored steps against the task's rules afresh, and tabulates their coverage."""
    demos, spec = stored.demonstrations, make_env(task.env).spec
    safe = replace(demos, origin=None).whole  # the kept steps alone: a noisy sensor may read beyond a limit after them
    checks = {
        "episodes": demos.n_episodes,
        "distinct_episodes": len(set(signatures(demos))),
        "steps": len(demos),
        "unsafe_steps": int(violations(safe, spec.limits, task.kind.failure_rule(spec).reward_below).sum()),
        "actions_seen": len(np.unique(spec.actions.index(demos.action))),
    }
    found, tables = task.kind.examine(demos)
    checks, tables = checks | found, {"coverage": coverage(demos, spec.observations, spec.actions), **tables}
    if checks["unsafe_steps"]:
        raise HandrailError(
            f"{checks['unsafe_steps']:,} demonstrated steps are unsafe by the task's rules. "
            "Mark them in an `unsafe` column, and they are cut out."
        )
    return Outcome(tables={"checks": pd.DataFrame(checks.items(), columns=["check", "value"]), **tables})
