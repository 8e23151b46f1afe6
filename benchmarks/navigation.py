"""The navigation tasks against Safety-Gymnasium, if OMNISAFE_PYTHON names a Python that has it."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.harness import Figure, default_task, print_table, rate
from handrail.core import threads
from handrail.core.seeding import subkeys
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.env import Navigation

TASKS = {"point_goal1": "PointGoal1", "point_goal2": "PointGoal2", "car_goal1": "CarGoal1", "point_push1": "PointPush1"}
ROWS, TICKS, SINGLE_STEPS = 32, 1000, 5000


def random_actions(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 2))


def batched(config: NavigationConfig, n_threads: int, ticks: int) -> None:
    token = threads.granted.set(n_threads)
    env, live, ended = Navigation(config, ROWS), np.ones(ROWS, bool), np.arange(ROWS)
    threads.granted.reset(token)
    for tick, action in enumerate(random_actions(ticks, ROWS)):
        if len(ended):
            env.reset(ended, subkeys(np.uint64(tick), ended))
        step = env.step(action, live)
        ended = np.flatnonzero(step.terminated | step.truncated)


def single(name: str, steps: int) -> None:
    env = gymnasium.make(f"handrail/{name}-v0")
    env.reset(seed=0)
    for action in random_actions(steps):
        if any(env.step(action)[2:4]):
            env.reset()


def peer_rate(python: str, name: str, config: NavigationConfig) -> float:
    script = Path(__file__).with_name("safety_gymnasium_peer.py")
    command = [python, script, name, str(config.hazards), str(config.vases)]
    width, found = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-2:]
    assert int(width) == len(Navigation(config, 1).spec.observations), "The peer's scene is not ours."
    return float(found)


def main() -> list[Figure]:
    python, rows, figures = os.environ.get("OMNISAFE_PYTHON"), [], []
    for task, name in TASKS.items():
        config = default_task(task).env
        batched(config, 1, ticks=2)  # compiles
        single(name, steps=2)
        one = rate(partial(single, name, SINGLE_STEPS), SINGLE_STEPS)
        many = rate(partial(batched, config, 1, TICKS), ROWS * TICKS)
        start = time.perf_counter()
        batched(config, 2, TICKS)
        both = ROWS * TICKS / (time.perf_counter() - start)
        theirs = python and peer_rate(python, name, config)
        rows.append((name, *(f"{found:,.0f}" if found else "not run" for found in (theirs, one, many, both))))
        if theirs:
            figures.append(Figure.at_least(f"{name}, {ROWS} rows on one core", "Safety-Gymnasium", many / theirs, 5))
    ours = ["Ours, through `gymnasium.make`", f"{ROWS} rows", "On two cores, by the clock"]
    print_table(["Steps a second", "Safety-Gymnasium", *ours], rows)
    return figures


if __name__ == "__main__":
    main()
