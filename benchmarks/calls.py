"""Processor time of every command, and of every public call on a small input and on one twenty times as large.

A call is first made once on the small input, untimed, for its imports and kernels. Arguments choose calls by name.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import PPO

import handrail
from benchmarks import plants
from benchmarks.devices import Diary, clarity
from benchmarks.harness import Figure, print_table, seconds

PLANT, STEPS, GROWTH = "Lane", 10_000, 20
Calls = dict[str, Callable[[], Callable[[], object]]]  # each prepares its input, and gives what is timed
make = partial(plants.make, PLANT)
_RUN = "handrail --pipelines gridworld --env smoke"
COMMANDS = {
    "import handrail": "python -c 'import handrail'",
    "handrail init": "handrail init",
    "handrail --help": "handrail --help",
    "A misspelt pipeline": "! handrail --pipelines gridwrld",
    "kedro registry list": "kedro registry list",
    "A smoke run of gridworld": _RUN,
    "The same, with nothing to do": _RUN,
}


def drive(env: Any, steps: int) -> None:
    env.action_space.seed(0)
    for _ in islice(plants.play(env, lambda _: env.action_space.sample(), np.random.default_rng(0)), steps):
        pass


def drive_all(envs: Any, steps: int) -> None:
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(steps // envs.num_envs):
        envs.step(envs.action_space.sample())


def of_filter(kind: str, fit: Callable[[], Any], model: Callable[[], Any], size: int, folder: Path) -> Calls:
    """A step's time includes the plant's."""
    steps, place = 500 * size, folder / kind

    def guarded(guard: Any, obs: np.ndarray) -> None:
        guard.reset()
        for _ in range(steps):
            guard.step(obs, np.zeros(2, np.float32))

    calls: Calls = {
        "fit": fit,
        "save and load": lambda: partial(lambda fitted: (fitted.save(place), handrail.load(place)), model()),
        "export": lambda: partial(model().export, folder / "filter.onnx"),
        "guard, 500 steps": lambda: partial(guarded, model().guard(), make().reset(seed=0)[0]),
        "ShieldedEnv, 500 steps": lambda: partial(drive, handrail.ShieldedEnv(make(), model(), learn=False), steps),
        "ShieldedVectorEnv, 500 steps": lambda: partial(
            drive_all, handrail.ShieldedVectorEnv(SyncVectorEnv([make] * 16), model(), learn=False), steps
        ),
        "stress_test, 10 episodes": lambda: partial(handrail.stress_test, make, model(), 10 * size, progress=False),
    }
    return {f"{kind}: {name}": call for name, call in calls.items()}


def calls_on(size: int, folder: Path) -> Calls:
    """The small log has `STEPS` steps."""
    table, rng = plants.log(PLANT, steps=STEPS * size), np.random.default_rng(0)
    read = partial(handrail.read_demonstrations, columns={"unsafe": "cost"})
    table.to_csv(csv := folder / "log.csv", index=False)
    table.to_parquet(parquet := folder / "log.parquet")
    log, spaces, stored = read(table), (make().observation_space, make().action_space), folder / "stored.parquet"
    calls: Calls = {
        "read_demonstrations: CSV": lambda: partial(read, csv),
        "read_demonstrations: Parquet": lambda: partial(read, parquet),
        "read_demonstrations: DataFrame": lambda: partial(read, table),
        "Demonstrations: save and load": lambda: lambda: (log.save(stored), log.load(stored)),
        "Demonstrations: to_frame": lambda: log.to_frame,
        "confidence_intervals, 10,000 samples": lambda: partial(
            handrail.confidence_intervals, rng.random(STEPS * size), (0, 1)
        ),
        "glucose_summary, 18 days": lambda: partial(handrail.glucose_summary, clarity(Diary(18 * size), folder)),
        "warm_start": lambda: partial(handrail.warm_start, PPO("MlpPolicy", make(), device="cpu"), log),
    }
    fits = {
        "Look-ahead": cache(partial(handrail.fit, log, *spaces, limits=plants.PLANTS[PLANT].limits)),
        "Transformer": cache(partial(handrail.SafetyTransformer.fit, log, *spaces, require_enough=False)),
    }
    for kind, model in fits.items():
        calls |= of_filter(kind, lambda model=model: model.cache_clear() or model, model, size, folder)
    return calls | {
        f"Transformer: {name}": lambda name=name: partial(getattr(fits["Transformer"](), name), log)
        for name in ("calibrate", "decisions", "probabilities")
    }


def library(wanted: Callable[[str], bool]) -> Iterator[tuple[str, float, float]]:
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        small, large = calls_on(1, Path(one)), calls_on(GROWTH, Path(other))
        for name in filter(wanted, small):
            _, few, many = (seconds(calls[name]()) for calls in (small, small, large))
            yield name, few, many


def commands(wanted: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """In turn, in one new folder. Workers' time counts."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(wanted, COMMANDS):
            start = sum(os.times()[2:4])
            subprocess.run(COMMANDS[name], shell=True, cwd=folder, env=env, capture_output=True, check=True)
            yield name, f"{sum(os.times()[2:4]) - start:.2f}"


def main(words: Sequence[str] = ()) -> list[Figure]:
    def wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    logging.getLogger("handrail").setLevel(logging.ERROR)
    print_table(["Command", "Seconds"], commands(wanted))
    print()
    rows = list(library(wanted))
    lines = ((name, f"{few:.3f}", f"{many:.3f}", f"{many / few:.1f}x") for name, few, many in rows)
    print_table(["Call", "Small, s", f"{GROWTH} times as large", "Growth"], lines)
    worst = sorted((many / few, name) for name, few, many in rows)[-1:]
    what = f"Time for {GROWTH} times the input, the worst of {len(rows)} calls"
    return [Figure.at_most(what, name, growth, round(1.1 * GROWTH)) for growth, name in worst]


if __name__ == "__main__":
    main(sys.argv[1:])
