"""Steps a second of our glucose simulator and of simglucose, resets included."""

from datetime import datetime
from functools import partial

import gymnasium
import numpy as np

from benchmarks.harness import Figure, print_table, rate, report
from handrail.envs.glucose import reference
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.env import Glucose

HORIZON = 361
MEALS = {"the task's meals": [(7, 0.2), (13, 0.5)], "meals of 45, 70 and 60 g": [(1, 45), (7, 70), (13, 60)]}


def one_at_a_time(env: gymnasium.Env, action: object, episodes: int) -> None:
    for _ in range(episodes):
        env.reset()
        for _ in range(HORIZON):
            env.step(action)


def at_once(env: Glucose, waves: int) -> None:
    rows, live, action = np.arange(env.n_rows), np.ones(env.n_rows, bool), np.full(env.n_rows, 5)
    for _ in range(waves):
        env.reset(rows, rows.astype(np.uint64))
        for _ in range(HORIZON):
            env.step(action, live)


def main() -> list[Figure]:
    from simglucose.envs import T1DSimGymnaisumEnv

    rows, figures = [], []
    for name, meals in MEALS.items():
        peer = T1DSimGymnaisumEnv("adolescent#002", reference.CustomScenario(datetime(2018, 1, 1), meals))
        single, batch = gymnasium.make("handrail/Glucose-v0", meals=meals), Glucose(GlucoseConfig(meals=meals), 1024)
        one_at_a_time(single, 5, 1)  # compiles
        at_once(batch, 1)
        theirs = rate(partial(one_at_a_time, peer, 0.025, 2), 2 * HORIZON)
        alone = rate(partial(one_at_a_time, single, 5, 500), 500 * HORIZON)
        batched = rate(partial(at_once, batch, 20), 20 * 1024 * HORIZON)
        rows.append((name, *(f"{value:,.0f}" for value in (theirs, alone, batched))))
        figures.append(Figure.at_least(f"Batched simulator, with {name}", "simglucose", batched / theirs, 50_000))
    print_table(["Steps/s with", "simglucose", "Ours, through `gymnasium.make`", "Ours, 1,024 at once"], rows)
    return figures


if __name__ == "__main__":
    report(main())
