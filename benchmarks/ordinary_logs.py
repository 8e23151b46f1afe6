"""Stable-Baselines3's PPO from scratch on each plant, in eight environments, with and without a filter from its log.

    python -m benchmarks.ordinary_logs [--plants Lane Battery] [--filters none fit] [--seeds 0 1 2]

PPO has its library's defaults, normalised observations, and actions rescaled if they reach beyond 1.
Each run is appended to a CSV file as it ends and is never repeated, so the command can be stopped and run again.
"""

import argparse
import logging
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import handrail
from benchmarks import plants
from benchmarks.resuming import resumed

STEPS, ENVS, EPISODES = 100_000, 8, 24
FILTERS = ("none", "transformer", "fit", "fit_no_limits")
_EVALUATION_SEEDS = 1_000_000


class Counted(gymnasium.Wrapper):
    """Sits on the plant itself, so that nothing outside can hide a violation or change a reward."""

    violations, steps, reward = 0, 0, 0.0

    def step(self, action: Any) -> Any:
        _, reward, *_, info = result = self.env.step(action)
        self.steps += 1
        self.violations += info["cost"] > 0
        self.reward += reward
        return result


def fitted(plant: str, kind: str, seed: int) -> tuple[Any, float]:
    """The filter, and the seconds of processor time that fitting took."""
    if kind == "none":
        return None, np.nan
    env, log = plants.make(plant), handrail.read_demonstrations(plants.log(plant, seed), columns={"unsafe": "cost"})
    spaces, start = (env.observation_space, env.action_space), time.process_time()
    if kind == "transformer":
        model = handrail.SafetyTransformer.fit(log, *spaces, seed=seed)
    else:
        model = handrail.fit(log, *spaces, limits=plants.PLANTS[plant].limits if kind == "fit" else None, seed=seed)
    return model, time.process_time() - start


def wrapped(env: gymnasium.Env, model: Any, *, learn: bool) -> gymnasium.Env:
    env, space = handrail.ShieldedEnv(env, model, learn=learn) if model else env, env.action_space
    if isinstance(space, gymnasium.spaces.Box) and np.abs([space.low, space.high]).max() > 1:
        return gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    return env


def judged(plant: str, act: Any, wrap: Any) -> tuple[float, float]:
    """The mean return and the share of episodes with a violation, on episodes that all runs share."""
    counted = [Counted(plants.make(plant)) for _ in range(EPISODES)]
    envs = [wrap(env) for env in counted]
    running = {env: env.reset(seed=_EVALUATION_SEEDS + number)[0] for number, env in enumerate(envs)}
    while running:
        steps = {env: env.step(action) for env, action in zip(running, act(np.array([*running.values()])), strict=True)}
        running = {env: step[0] for env, step in steps.items() if not (step[2] or step[3])}
    return np.mean([env.reward for env in counted]), np.mean([env.violations > 0 for env in counted])


def run(plant: str, kind: str, seed: int) -> dict[str, Any]:
    model, fit_seconds = fitted(plant, kind, seed)
    counted = [Counted(plants.make(plant)) for _ in range(ENVS)]
    envs = VecNormalize(DummyVecEnv([partial(wrapped, env, model, learn=True) for env in counted]), norm_reward=False)
    start = time.process_time()
    agent = PPO("MlpPolicy", envs, seed=seed, device="cpu").learn(STEPS)
    row = {"plant": plant, "filter": kind, "seed": seed, "fit_seconds": fit_seconds}
    row |= {"seconds": time.process_time() - start, "steps": sum(env.steps for env in counted)}
    row["violations"] = sum(env.violations for env in counted)
    row["return"], row["failing"] = judged(
        plant,
        lambda obs: agent.predict(envs.normalize_obs(obs), deterministic=True)[0],
        partial(wrapped, model=model, learn=False),
    )
    row["controller"], _ = judged(plant, lambda obs: map(plants.PLANTS[plant].controller, obs), lambda env: env)
    return row


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds. `fewer` is unfiltered PPO's violations over the filter's, where none counts as a half."""
    plain = runs[runs["filter"] == "none"].set_index(["plant", "seed"])[["violations", "seconds"]]
    runs = runs.join(plain, ["plant", "seed"], rsuffix="_plain")
    table = runs.groupby(["plant", "filter"], sort=False).mean().assign(seed=runs.groupby(["plant", "filter"]).size())
    table["fewer"], table["slower"] = (
        table.violations_plain / table.violations.clip(0.5),
        table.seconds / table.seconds_plain,
    )
    return table[["seed", "violations", "fewer", "return", "controller", "failing", "fit_seconds", "slower"]].rename(
        columns={"seed": "seeds"}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="*", default=list(plants.PLANTS), choices=list(plants.PLANTS))
    parser.add_argument("--filters", nargs="*", default=["none", "fit"], choices=FILTERS)
    parser.add_argument("--seeds", nargs="*", default=range(5), type=int)
    parser.add_argument("--file", default=Path("data/benchmarks/ordinary_logs.csv"), type=Path)
    options = parser.parse_args()
    logging.getLogger("handrail").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    keys = ((plant, kind, seed) for seed, plant, kind in product(options.seeds, options.plants, options.filters))
    print(summary(resumed(options.file, run, keys)).round(2).to_string())


if __name__ == "__main__":
    main()
