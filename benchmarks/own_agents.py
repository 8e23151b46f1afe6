"""Handrail's own PPO on each plant: cold or warm, with or without the filter from its log.

    python -m benchmarks.own_agents [--plants Lane Battery] [--methods ppo ppo_warm_filtered] [--seeds 0 1 2]

Every setting is the default of a Gymnasium task, but for any given as `--set warm.pace=0.5`.
"""

import argparse
from functools import cache
from itertools import product
from typing import Any

import yaml

import handrail
from benchmarks import plants
from benchmarks.harness import print_table
from handrail.core.demonstrations import Demonstrations
from handrail.core.function_policy import FunctionPolicy
from handrail.experiment.components import make_env, opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import fit
from handrail.experiment.play import play
from handrail.experiment.train import train_in
from handrail.experiment.tuning.config import with_values

EPISODES = 100
METHODS = ("ppo", "ppo_warm", "ppo_filtered", "ppo_warm_filtered")
HEADER = "Plant", "Method", "Seed", "Violations in training", "Return alone", "Failing alone", "Controller's return"


@cache
def task_of(plant: str) -> TaskConfig:
    violation = {"info_key": "cost", "bounds": plants.PLANTS[plant].limits}
    env = {"id": f"benchmarks.plants:plants/{plant}-v0", "violation": violation}
    return TaskConfig.parse({"env": env, "demonstrations": {"file": "not read"}})


@cache
def log_of(plant: str, seed: int) -> Demonstrations:
    return handrail.read_demonstrations(plants.log(plant, seed), columns={"unsafe": "cost"})


@cache
def filter_of(plant: str, name: str, seed: int) -> Any:
    return fit(task_of(plant), name, log_of(plant, seed), seed)


def judged(plant: str, policy: Any, seed: int) -> dict[str, float]:
    return play(task_of(plant).env, policy, None, EPISODES, seed=seed, purpose="evaluation").metrics


@cache
def controller_return(plant: str, seed: int) -> float:
    env, control = make_env(task_of(plant).env), plants.PLANTS[plant].controller
    policy = FunctionPolicy("controller", lambda obs, _: control(obs), env.observation_space, env.spec.actions)
    return judged(plant, policy, seed)["return"]


def row(plant: str, method: str, seed: int, values: dict[str, Any]) -> tuple:
    task = task_of(plant)
    kind, agent = task.method(method), with_values(task.agent(method), values)
    model, log = kind.filter and filter_of(plant, kind.filter, seed), log_of(plant, seed) if kind.warm else None
    with opened(task.env, agent.rows) as env:
        trained = train_in(env, agent, model, seed, cost_limit=task.cost_limit, log=log)
    alone = judged(plant, trained.policy, seed)
    figures = f"{alone['return']:.1f}", f"{alone['violating_episodes'] / EPISODES:.1%}"
    violations = f"{trained.played.metrics['violations']:,.0f}"
    return plant, method, seed, violations, *figures, f"{controller_return(plant, seed):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=["Lane", "Battery", "Thrusters", "Crane", "Reactor"])
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", nargs="+", default=[])
    asked = parser.parse_args()
    given = {key: yaml.safe_load(value) for key, value in (pair.split("=") for pair in asked.set)}
    print_table(HEADER, (row(*each, given) for each in product(asked.plants, asked.methods, asked.seeds)))
