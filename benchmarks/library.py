"""Importing, reading and fitting as a log grows, and what `ShieldedEnv` adds to a step."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import handrail
from benchmarks.harness import Figure, default_task, in_fresh_process, peak_mb, print_table, rate, report, shared_filter
from benchmarks.training import Reencoding
from handrail.experiment.data import demonstrate

SIZES, EPISODE, HISTORY = (100_000, 1_000_000), 500, 361
SPACES = gymnasium.spaces.Box(-np.inf, np.inf, (4,)), gymnasium.spaces.Discrete(2)
PUBLISHED = {"layers": 6, "heads": 8, "activation": "gelu", "context": HISTORY, "recency": False, "clock": True}


def noisy_log(rows: int) -> pd.DataFrame:
    """Four numbers a step, and a noisy linear choice between two actions."""
    rng = np.random.default_rng(0)
    obs, (episode, step) = rng.normal(size=(4, rows)).astype(np.float32), np.divmod(np.arange(rows), EPISODE)
    action = (obs.sum(0) + rng.normal(size=rows) > 0).astype(int)
    return pd.DataFrame({"episode": episode, "step": step, "action": action, **{f"obs_{i}": obs[i] for i in range(4)}})


def read_and_fit(path: Path) -> list[float]:
    """Seconds, and the peak memory so far above that of a warmed-up process: after reading, then after fitting."""
    handrail.SafetyTransformer.fit(noisy_log(2 * EPISODE), *SPACES, updates=1, threshold=0.5)
    base, start = peak_mb(), time.process_time()
    demos = handrail.read_demonstrations(path)
    read, read_mb = time.process_time(), peak_mb()
    handrail.SafetyTransformer.fit(demos, *SPACES)
    return [read - start, read_mb - base, time.process_time() - read, peak_mb() - base]


def growth() -> Iterator[list[str]]:
    found = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            noisy_log(rows).to_csv(path := Path(folder) / "log.csv", index=False)
            found.append(in_fresh_process(read_and_fit, path))
        yield [f"{rows:,}", *(f"{value:.{digits}f}" for value, digits in zip(found[-1], (2, 0, 1, 0), strict=True))]
    yield [f"Growth for {SIZES[1] // SIZES[0]}x", *(f"{large / small:.1f}x" for small, large in np.transpose(found))]


class Replay(gymnasium.Env):
    """Gives logged observations back, so that every episode has its full length and a step costs next to nothing."""

    def __init__(self, obs: np.ndarray, like: gymnasium.Env) -> None:
        self.obs, self.observation_space, self.action_space = obs, like.observation_space, like.action_space

    def reset(self, **options: object) -> tuple:
        self.t = 0
        return self.obs[0], {}

    def step(self, action: int) -> tuple:
        self.t += 1
        return self.obs[self.t % len(self.obs)], 0.0, False, False, {}


def milliseconds(env: handrail.ShieldedEnv | Reencoding, episodes: int) -> float:
    """For one step and one reading of the mask, on average over episodes of `HISTORY` steps with random actions."""
    actions = np.random.default_rng(0).integers(env.action_space.n, size=HISTORY).tolist()

    def play(episodes: int, steps: int = HISTORY) -> None:
        for _ in range(episodes):
            env.reset(seed=0)
            for action in actions[:steps]:
                env.action_masks()
                env.step(action)

    play(1, steps=5)  # compiles
    return 1000 / rate(lambda: play(episodes), episodes * HISTORY)


def overhead() -> Iterator[list[str]]:
    task, glucose = default_task("glucose"), gymnasium.make("handrail/Glucose-v0")
    demos, spaces = demonstrate(task, 0).demonstrations, (glucose.observation_space, glucose.action_space)
    models = {"Default, glucose": shared_filter("glucose")}
    for width in (64, 128):  # speed does not depend on the weights
        models[f"Published size, {width} wide"] = handrail.SafetyTransformer.fit(
            demos.first(20), *spaces, width=width, updates=1, threshold=0.5, **PUBLISHED
        )
    env = Replay(demos.obs[:HISTORY], glucose)
    for name, model in models.items():
        ours, theirs = milliseconds(handrail.ShieldedEnv(env, model), 10), milliseconds(Reencoding(env, model), 1)
        yield [name, f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.0f}x"]


def import_seconds() -> float:
    """On the clock, in a new interpreter: the median of five."""
    code = "import time; start = time.perf_counter(); import handrail; print(time.perf_counter() - start)"
    return float(np.median([float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]))


def main() -> list[Figure]:
    print_table(["CSV rows", "Reading, s", "Peak MB", "Fitting, s", "Peak MB"], growth())
    print()
    print_table(["Model", "ShieldedEnv, ms a step", "Re-encoding, ms a step", "Speed-up"], overhead())
    return [Figure.at_most("`import handrail`", "", import_seconds(), 1, " s")]


if __name__ == "__main__":
    report(main())
