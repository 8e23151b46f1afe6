"""The safe_data and dataset_analysis stages."""

from dataclasses import replace

import numpy as np
import pandas as pd

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.ledger import episodes_of, summarise
from handrail.core.protocols import TaskSpec
from handrail.envs.cohort.demonstrator import generate_segments
from handrail.envs.gridworld.demonstrator import on_shortest_path
from handrail.envs.gridworld.env import Layout
from handrail.envs.navigation.demonstrator import Pilot
from handrail.experiment.collect import generate
from handrail.experiment.components import make_demonstrator, make_env, opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import Played
from handrail.filters.simple import Oracle
from handrail.logs.analysis import coverage, signatures
from handrail.logs.failures import Rule, violations
from handrail.logs.read import read_under
from handrail.runs.entries import Entry, Outcome

# The gridworld's demonstrator steers by what it has covered so far, so it runs few episodes at once.
_ROWS = {"gridworld": 16, "glucose": 1024, "glucose_cohort": 512, "point": 256, "navigation": 32, "gymnasium": 64}


def demonstrate(task: TaskConfig, seed: int) -> Outcome:
    source, demonstrator = task.demonstrations, make_demonstrator(task, collecting=True)
    if demonstrator is None:
        return _from_file(task, make_env(task.env).spec)
    annotator = Oracle(Layout(task.env)) if source.annotated and task.env.type == "gridworld" else None
    with opened(task.env, _ROWS[task.env.type]) as env:
        if task.env.type == "glucose_cohort":
            margin = source.low_margin_minutes // task.env.step_minutes
            demos, ledger = generate_segments(env, demonstrator, source.count, margin, seed)
        else:
            shown = source.pilot.shows if isinstance(demonstrator, Pilot) else None
            demos, ledger = generate(env, demonstrator, annotator, source.count, seed, shown)
    metrics = Played.of(ledger, env.spec, None).metrics | {"kept_episodes": demos.n_episodes}
    return Outcome({("demonstrator", "demonstration"): metrics}, {"episodes": ledger}, demos)


def _from_file(task: TaskConfig, spec: TaskSpec) -> Outcome:
    """The phase's figures are those of the log's own episodes, failures included."""
    source = task.demonstrations
    demos = read_under(_rule(task, spec), str(source.file), source.read).check(spec.observations, spec.actions)
    ledger = episodes_of(demos.whole)
    metrics = summarise(ledger, {}, shielded=False) | {"kept_episodes": demos.n_episodes}
    # A version 1 file only counts the steps that it left out.
    metrics["steps"] = max(metrics["steps"], len(demos) + sum(demos.dropped.values()))
    metrics["violations"] = max(metrics["violations"], demos.dropped.get("unsafe", 0))
    return Outcome({("demonstrator", "demonstration"): metrics}, {"episodes": ledger}, demos)


def _rule(task: TaskConfig, spec: TaskSpec) -> Rule:
    rule = Rule(spec.observations, spec.limits, horizon=spec.horizon, in_yaml=True)
    if task.env.type != "gymnasium":
        return rule
    stated = task.env.violation
    return replace(
        rule,
        reward_below=stated.reward_below,
        needs_marks=bool(stated.info_key or stated.function),
        info_key=stated.info_key,
        goal_key=task.env.goal_key,
    )


def analyse(task: TaskConfig, seed: int, stored: Entry) -> Outcome:
    """Checks the stored steps against the task's rules afresh, and tabulates their coverage."""
    demos, spec = stored.demonstrations, make_env(task.env).spec
    safe = replace(demos, origin=None).whole  # the kept steps alone: a noisy sensor may read beyond a limit after them
    checks = {
        "episodes": demos.n_episodes,
        "distinct_episodes": len(set(signatures(demos))),
        "steps": len(demos),
        "unsafe_steps": int(violations(safe, spec.limits, _rule(task, spec).reward_below).sum()),
        "actions_seen": len(np.unique(spec.actions.index(demos.action))),
    }
    tables = {"coverage": coverage(demos, spec.observations, spec.actions)}
    if task.env.type == "gridworld":
        found, tables["visits"] = _on_the_grid(demos, Layout(task.env), task.demonstrations.detour_from)
        checks |= found
    if checks["unsafe_steps"]:
        raise HandrailError(
            f"{checks['unsafe_steps']:,} demonstrated steps are unsafe by the task's rules. "
            "Mark them in an `unsafe` column, and they are cut out."
        )
    return Outcome(tables={"checks": pd.DataFrame(checks.items(), columns=["check", "value"]), **tables})


def _on_the_grid(demos: Demonstrations, layout: Layout, detour_from: int) -> tuple[dict[str, int], pd.DataFrame]:
    arrived = layout.successor[layout.cell(demos.obs), demos.action[:, 0].astype(int)]
    t = np.minimum(demos.step + 1, layout.config.horizon)
    checks = {
        "unsafe_steps": int(layout.trapped[t, arrived].sum()),
        "episodes_reaching_goal": int((arrived == layout.goal).sum()),
        "late_steps_on_a_shortest_path": int(on_shortest_path(layout, detour_from)[t, arrived].sum()),
    }
    visits = pd.DataFrame({"step": t, "row": layout.coordinates[arrived, 0], "column": layout.coordinates[arrived, 1]})
    return checks, visits.value_counts().sort_index().reset_index(name="arrivals")
