"""Handrail's own PPO on each plant: cold or warm, with no filter, the Safety Transformer or the one that `fit` gives.

    python -m benchmarks.own_agents [--plants Lane Battery] [--methods ppo ppo_warm_filtered] [--seeds 0 1 2]

Every setting is the default of a Gymnasium task. Each of `--variants` is `default`, a part of the look-ahead to leave
out, or settings of the agent such as `warm.pace=0.5,warm.exploration=0.05`. Runs are kept as in `ordinary_logs`.
"""

import argparse
import logging
import time
from contextlib import nullcontext
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import yaml

import handrail
from benchmarks import plants
from benchmarks.resuming import resumed
from handrail.core.demonstrations import Demonstrations
from handrail.core.function_policy import FunctionPolicy
from handrail.experiment.components import make_env, opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import fit
from handrail.experiment.play import play
from handrail.experiment.train import train_in
from handrail.experiment.tuning.config import with_values
from handrail.filters.lookahead.edges import Leash

EPISODES = 100
METHODS = ("ppo", "ppo_warm", "ppo_st", "ppo_filtered", "ppo_warm_filtered")
PARTS = {  # what stands in for each when it is left out
    "no_bad_luck": ("account.Account.caution", 0.0),
    "no_doubt": ("trial._DOUBTS", 0.0),
    "no_tuning": ("filter.Lookahead._tuning", False),
    "no_memory": ("dynamics._MAX_MEMORY", 0),
    "no_learning": ("filter.Lookahead.update", lambda *_, **__: None),
    "no_leash": (
        "filter.Leash.of",
        lambda strays, slack, discrete: Leash(np.array([9.0, np.inf]), 0.1, 1.0 + (not discrete)),
    ),
    "no_hindsight": ("hindsight.ENOUGH_FAILURES", float("inf")),
}


@cache
def task_of(plant: str) -> TaskConfig:
    violation = {"info_key": "cost", "bounds": plants.PLANTS[plant].limits}
    env = {"id": f"benchmarks.plants:plants/{plant}-v0", "violation": violation}
    return TaskConfig.parse({"env": env, "demonstrations": {"file": "not read"}})


@lru_cache(1)
def log_of(plant: str, seed: int) -> Demonstrations:
    return handrail.read_demonstrations(plants.log(plant, seed), columns={"unsafe": "cost"})


@lru_cache(2)
def filter_of(plant: str, name: str, seed: int, part: tuple | None) -> Any:
    return fit(task_of(plant), name, log_of(plant, seed), seed)


def judged(plant: str, policy: Any, seed: int, model: Any = None) -> tuple[float, float]:
    """The mean return, and the share of episodes with a violation."""
    metrics = play(task_of(plant).env, policy, model, EPISODES, seed=seed, purpose="evaluation").metrics
    return metrics["return"], metrics["violating_episodes"] / EPISODES


@cache
def controller_return(plant: str, seed: int) -> float:
    env, control = make_env(task_of(plant).env), plants.PLANTS[plant].controller
    policy = FunctionPolicy("controller", lambda obs, _: control(obs), env.observation_space, env.spec.actions)
    return judged(plant, policy, seed)[0]


def run(plant: str, method: str, variant: str, seed: int) -> dict[str, Any]:
    task, part, start = task_of(plant), PARTS.get(variant), time.process_time()
    values = {key: yaml.safe_load(value) for key, _, value in (x.partition("=") for x in variant.split(",")) if value}
    kind, agent = task.method(method), with_values(task.agent(method), values)
    with patch(f"handrail.filters.lookahead.{part[0]}", part[1]) if part else nullcontext():
        model, log = (
            kind.filter and filter_of(plant, kind.filter, seed, part),
            log_of(plant, seed) if kind.warm else None,
        )
        with opened(task.env, agent.rows) as env:
            trained = train_in(env, agent, model, seed, cost_limit=task.cost_limit, log=log)
        alone = judged(plant, trained.policy, seed)
        deployed = judged(plant, trained.policy, seed, trained.filter or model) if model else alone
    row = {"plant": plant, "method": method, "variant": variant, "seed": seed}
    row |= {name: trained.played.metrics[name] for name in ("steps", "violations")}
    row |= dict(zip(("return", "failing", "return_alone", "failing_alone"), (*deployed, *alone), strict=True))
    return row | {"controller": controller_return(plant, seed), "seconds": time.process_time() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=list(plants.PLANTS), choices=list(plants.PLANTS))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--variants", nargs="+", default=["default"], help=", ".join(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--file", default=Path("data/benchmarks/own_agents.csv"), type=Path)
    asked = parser.parse_args()
    if unknown := [each for each in asked.variants if "=" not in each and each not in {"default", *PARTS}]:
        parser.error(f"{unknown[0]} is neither a setting nor one of {', '.join(PARTS)}.")
    logging.getLogger("handrail").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    keys = ((*rest, seed) for seed, *rest in product(asked.seeds, asked.plants, asked.methods, asked.variants))
    runs = resumed(asked.file, run, keys).groupby(["plant", "method", "variant"], sort=False)
    print(runs.mean().assign(seed=runs.size()).rename(columns={"seed": "seeds"}).round(2).to_string())


if __name__ == "__main__":
    main()
