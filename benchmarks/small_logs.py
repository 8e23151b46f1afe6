"""Filters from ever longer logs, at default settings: each is refused, or tried under random actions.

Usage: python -m benchmarks.small_logs [SEED ...]
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from handrail.core.demonstrations import Demonstrations
from handrail.core.drivers import Uniform
from handrail.core.errors import TooFewDemonstrations
from handrail.experiment.components import make_env
from handrail.experiment.config import TaskConfig
from handrail.experiment.data import demonstrate
from handrail.experiment.play import play
from handrail.filters.transformer.filter import SafetyTransformer

SIZES = 20 * 2 ** np.arange(11)
EPISODES = 300
CARTPOLE = {"id": "CartPole-v1", "violation": {"bounds": {0: [-2.4, 2.4], 2: [-0.2094, 0.2094]}}}
TASKS: dict[str, dict[str, Any]] = {
    "Gridworld, bare": {"env": {"type": "gridworld"}, "demonstrations": {"count": 1000}},
    "Gridworld, annotated": {"env": {"type": "gridworld"}, "demonstrations": {"count": 1000, "annotated": True}},
    "CartPole, noisy": {"env": CARTPOLE, "demonstrations": {"count": 41, "policy": "benchmarks.small_logs:noisy"}},
    "CartPole, exact": {"env": CARTPOLE, "demonstrations": {"count": 41, "policy": "benchmarks.small_logs:exact"}},
}


def noisy(obs: np.ndarray, rng: np.random.Generator) -> int:
    return int(obs @ [0.1, 0.5, 10, 2] + rng.normal(0, 0.5) > 0)


def exact(obs: np.ndarray, rng: np.random.Generator) -> int:
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


def failing_percent(task: TaskConfig, demos: Demonstrations, size: int, seed: int) -> str:
    spec, log = make_env(task.env).spec, Demonstrations.from_frame(demos.to_frame()[:size])
    try:
        model = SafetyTransformer.train(log, spec.observations, spec.actions, task.transformer, seed).calibrate(log)
    except TooFewDemonstrations:
        return "refused"
    played = play(task.env, Uniform(), model, EPISODES, seed=seed, purpose="small logs")
    return f"{100 * (played.episodes.violations > 0).mean():.2g}"


def main(seeds: Sequence[int] = range(3)) -> None:
    print(f"Percent of {EPISODES} episodes with a violation, for each seed.\n")
    print(f"| Steps | {' | '.join(f'{size:,}' for size in SIZES)} |\n" + "|---" * (len(SIZES) + 1) + "|")
    for name, settings in TASKS.items():
        task = TaskConfig.parse(settings)
        logs = {seed: demonstrate(task, seed).demonstrations for seed in seeds}
        cells = (", ".join(failing_percent(task, logs[seed], size, seed) for seed in seeds) for size in SIZES)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(3))
