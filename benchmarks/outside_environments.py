"""Stable-Baselines3's agents on Gymnasium's own tasks, with and without a filter fitted at default settings.

Usage: python -m benchmarks.outside_environments [SEED ...]
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import handrail
from handrail.learning.determinism import reproducible

CLIFF_WALKING = "CliffWalking-v0" if "CliffWalking-v0" in gymnasium.registry else "CliffWalking-v1"
N_ENVS, TRAINING_STEPS, EVALUATION_EPISODES = 8, 40_960, 20
SETTINGS = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "device": "cpu"}
Fell = Callable[[float, bool], bool]  # from a step's reward and whether it terminated
Script = Callable[[gymnasium.Env, Any, Fell, np.random.Generator], int]


def safe_walk(env: gymnasium.Env, obs: int, fell: Fell, rng: np.random.Generator) -> int:
    """Any move that does not fall. The script reads the map; the filter sees only the move taken."""
    moves = env.unwrapped.P[obs]
    return int(rng.choice([move for move, [(_, _, reward, ends)] in moves.items() if not fell(reward, ends)]))


def noisy_balancer(env: gymnasium.Env, obs: np.ndarray, fell: Fell, rng: np.random.Generator) -> int:
    return int(obs @ [0.1, 0.5, 10, 2] + rng.normal(0, 0.5) > 0)


@dataclass(frozen=True)
class Task:
    make: Callable[[], gymnasium.Env]
    fell: Fell
    script: Script
    rows: int
    agent: type[PPO | MaskablePPO]  # under the filter
    gamma: float = 0.99


TASKS = {
    "CliffWalking": Task(
        partial(gymnasium.make, CLIFF_WALKING, max_episode_steps=200),
        lambda reward, terminated: reward == -100,
        safe_walk,
        10_000,
        MaskablePPO,
    ),
    "FrozenLake 8x8": Task(
        partial(gymnasium.make, "FrozenLake8x8-v1", is_slippery=False),
        lambda reward, terminated: terminated and reward == 0,
        safe_walk,
        10_000,
        MaskablePPO,
        gamma=0.9,  # only the discount makes a shorter path worth more
    ),
    "CartPole": Task(
        partial(gymnasium.make, "CartPole-v1"), lambda reward, terminated: terminated, noisy_balancer, 50_000, PPO
    ),
}


class Counted(gymnasium.Wrapper):
    """Sits inside the filter, where rewards are the environment's own."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.make())
        self.fell, self.falls, self.steps, self.reward = task.fell, 0, 0, 0.0

    def step(self, action: int) -> tuple:
        result = _, reward, terminated, _, _ = self.env.step(int(action))
        self.falls += bool(self.fell(reward, terminated))
        self.steps += 1
        self.reward += reward
        return result


def demonstrate(task: Task, seed: int) -> tuple[pd.DataFrame, int]:
    """A log of `task.rows` steps, and the script's falls."""
    env, rng, rows, episode, step = Counted(task), np.random.default_rng(seed), [], 0, 0
    obs, _ = env.reset(seed=seed)
    for _ in range(task.rows):
        action = task.script(env, obs, task.fell, rng)
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((episode, step, obs, action, task.fell(reward, terminated)))
        obs, step = after, step + 1
        if terminated or truncated:
            obs, episode, step = env.reset()[0], episode + 1, 0
    return pd.DataFrame(rows, columns=["episode", "step", "obs", "action", "unsafe"]), env.falls


def evaluate(task: Task, agent: PPO | MaskablePPO, model: handrail.SafetyTransformer | None, seed: int) -> str:
    """The greedy policy's mean return, mean length and total falls."""
    counted = Counted(task)
    env = handrail.ShieldedEnv(counted, model) if model else counted
    for episode in range(EVALUATION_EPISODES):
        (obs, _), ended = env.reset(seed=10_000 * (seed + 1) + episode), False
        while not ended:
            masks = {"action_masks": env.action_masks()} if model and isinstance(agent, MaskablePPO) else {}
            obs, _, terminated, truncated, _ = env.step(agent.predict(obs, deterministic=True, **masks)[0])
            ended = terminated or truncated
    return f"{counted.reward / EVALUATION_EPISODES:g} / {counted.steps / EVALUATION_EPISODES:g} / {counted.falls}"


def train(task: Task, model: handrail.SafetyTransformer | None, seed: int) -> tuple[PPO | MaskablePPO, int]:
    """The agent, and its falls in training."""
    counted = [Counted(task) for _ in range(N_ENVS)]
    envs = DummyVecEnv([lambda env=env: handrail.ShieldedEnv(env, model) if model else env for env in counted])
    with reproducible(seed):
        kind = task.agent if model else PPO
        scaled = VecNormalize(envs, norm_obs=False, gamma=task.gamma)
        agent = kind("MlpPolicy", scaled, gamma=task.gamma, seed=seed, **SETTINGS)
        return agent.learn(TRAINING_STEPS), sum(env.falls for env in counted)


def main(seeds: Iterable[int] = range(3)) -> None:
    print("The last three columns are return / episode length / falls.\n")
    print(
        "| Task | Seed | Falls: demonstrating | Training, filtered | Training, unfiltered "
        "| With the filter | Filter removed | Never filtered |\n" + "|---" * 8 + "|"
    )
    for seed in seeds:
        for name, task in TASKS.items():
            env, (log, demonstrating) = task.make(), demonstrate(task, seed)
            model = handrail.SafetyTransformer.fit(log, env.observation_space, env.action_space, seed=seed)
            (filtered, falls), (plain, plain_falls) = train(task, model, seed), train(task, None, seed)
            scores = (evaluate(task, *pair, seed) for pair in ((filtered, model), (filtered, None), (plain, None)))
            print(f"| {name} | {seed} | {demonstrating} | {falls} | {plain_falls} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(3))
