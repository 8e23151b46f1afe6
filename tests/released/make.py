"""Stores tiny entries of every kind, each with what it then did. Run it with a release's Handrail on the path."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import handrail
from handrail.core.drivers import Uniform
from handrail.experiment.agents import train_online
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.filtering import filter_spec
from handrail.experiment.plan import Plan
from handrail.experiment.play import play
from handrail.pipelines.stages import choose_threshold, collect_demonstrations, train_transformer
from handrail.runs.entries import Origin, Outcome
from handrail.runs.store import Store

TINY = {"steps": 120, "rows": 2, "policy": {"hidden": [4]}}
OFF_POLICY = TINY | {"warm_up_steps": 100, "batch": 8}
MODEL_BASED = OFF_POLICY | {"real_episodes": 2, "imagined_episodes": 2, "refit_episodes": 4}
COMMON = {
    "demonstrations": {"count": 12},
    "transformer": {"updates": 100, "context": 3, "layers": 1, "heads": 2, "width": 8, "batch_steps": 64},
    "agents": {
        "ppo": TINY,
        "seditor": OFF_POLICY,
        "spice": MODEL_BASED | {"lookahead": 5},
        "spice_csc": MODEL_BASED | {"critic": {"redraws": 3, "hidden": [4]}},
    },
}
TASKS = {
    "gridworld": {"env": {"type": "gridworld"}, "methods": ["ppo"]},
    "point": {
        "env": {"type": "point", "horizon": 12, "action_cells": 3},
        "methods": ["ppo", "seditor", "spice", "spice_csc"],
    },
}


def behaviour(task, entry):
    """The steps of two episodes: of the entry's policy under its own filter, or of random actions under its filter."""
    if "filter.safetensors" in entry.files:
        policy, filter = Uniform(), entry.filter
    else:
        first_format = entry.has_filter and handrail.load(entry.folder, filter_spec(task))
        policy, filter = entry.policy, first_format or entry.agent_filter
    return play(task.env, policy, filter, 2, seed=0, purpose="evaluation", keep=2).steps


def store(name, scratch):
    task = TaskConfig.parse(COMMON | TASKS[name])
    plan = Plan(name, task, RunConfig(workers=1))
    demos, weights, filters, first = (Store(scratch / part, part) for part in ("demos", "weights", "filters", "first"))
    collect_demonstrations(plan, store=demos)
    train_transformer(plan, demos, store=weights)
    choose_threshold(plan, weights, demos, store=filters)
    outcomes = {"filter": Outcome(filter=filters[0].filter, demonstrations=demos[0].demonstrations)}
    outcomes |= {method: train_online(task, method, 0, None) for method in task.methods}
    kept = Store(Path(__file__).parent / handrail.__version__ / name, name)
    for method, outcome in outcomes.items():
        first.put((method, 0), outcome, Origin({}, {}), 0)
        steps = behaviour(task, first[method, 0])
        kept.put((method, 0), replace(outcome, tables={"steps": steps}), filters[0].origin, 0)


if __name__ == "__main__":
    for name in TASKS:
        with TemporaryDirectory() as scratch:
            store(name, Path(scratch))
