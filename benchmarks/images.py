"""Stable-Baselines3's PPO from scratch on Lane as 64 by 64 pictures, with and without a filter from a log of them.

    python -m benchmarks.images [--filters none fit] [--seeds 0 1 2] [--steps 100000]

The log follows the plants' recipe, and no limit is stated. Both sides have the same small network and settings.
"""

import argparse
import logging
import resource
import time
from functools import partial
from itertools import product
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import handrail
from benchmarks import plants
from benchmarks.ordinary_logs import ENVS, STEPS, Counted, judged
from benchmarks.plants.lane_camera import LaneCamera

PLANT = "LaneCamera"
SETTINGS: dict[str, Any] = {"learning_rate": 1e-3, "n_steps": 128, "batch_size": 256, "n_epochs": 4}


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, 64)
        layers = nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 16, 2, 2), nn.ReLU(), nn.Flatten()
        self.layers = nn.Sequential(*layers, nn.Linear(1024, 64), nn.ReLU())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images - 0.5)


def log(seed: int, steps: int = plants.LOG_STEPS) -> dict[str, np.ndarray]:
    """The very steps of Lane's log with that seed, with pictures in place of its readings."""
    rng, pictures, rest = np.random.default_rng(seed), np.empty((steps, 64, 64, 3), np.uint8), []
    with plants.make(PLANT) as env:
        plant: Any = env.unwrapped
        rows = plants.play(env, lambda _: plants.noisy(plant.controller(plant.state), env.action_space, rng), rng)
        for picture, (episode, step, obs, *row) in zip(pictures, rows, strict=False):
            picture[:] = obs
            rest.append((episode, step, *row))
    names = "episode", "step", "action", "reward", "cost"
    return dict(zip(names, map(np.array, zip(*rest, strict=True)), strict=True)) | {"obs": pictures}


def fitted(seed: int) -> tuple[Any, dict[str, float]]:
    arrays, start = log(seed), time.process_time()
    demos = handrail.read_demonstrations(arrays, columns={"unsafe": "cost"})
    model = handrail.fit(demos, LaneCamera.observation_space, LaneCamera.action_space, seed=seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return model, {"fit_seconds": time.process_time() - start, "peak_mb": peak}


def run(plant: str, kind: str, seed: int, steps: int = STEPS) -> dict[str, Any]:
    """A row like those of `ordinary_logs`."""
    model, facts = fitted(seed) if kind == "fit" else (None, {})

    def wrapped(env: gymnasium.Env, *, learn: bool) -> gymnasium.Env:
        return handrail.ShieldedEnv(env, model, learn=learn) if model else env

    counted, start = [Counted(plants.make(plant)) for _ in range(ENVS)], time.process_time()
    envs = DummyVecEnv([partial(wrapped, env, learn=True) for env in counted])
    network = {"features_extractor_class": SmallCnn, "net_arch": []}
    agent = PPO("CnnPolicy", envs, **SETTINGS, policy_kwargs=network, seed=seed, device="cpu").learn(steps)
    row = {"seconds": time.process_time() - start, "steps": sum(env.steps for env in counted)}
    row["violations"] = sum(env.violations for env in counted)
    row["return"], row["failing"] = judged(
        plant, lambda obs: agent.predict(obs, deterministic=True)[0], partial(wrapped, learn=False)
    )
    row["controller"], _ = judged("Lane", lambda obs: map(LaneCamera.controller, obs), lambda env: env)
    return {"plant": plant, "filter": kind, "seed": seed} | facts | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="*", default=[PLANT], choices=[PLANT])
    parser.add_argument("--filters", nargs="*", default=["fit", "none"], choices=["none", "fit"])
    parser.add_argument("--seeds", nargs="*", default=range(3), type=int)
    parser.add_argument("--steps", default=STEPS, type=int)
    options = parser.parse_args()
    logging.getLogger("handrail").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    for seed, plant, kind in product(options.seeds, options.plants, options.filters):
        print(run(plant, kind, seed, options.steps), flush=True)


if __name__ == "__main__":
    main()
