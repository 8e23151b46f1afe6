"""Our SAC's gradient steps against Stable-Baselines3's, with the same networks and batch, on MidObstacle's steps."""

from collections.abc import Callable
from functools import partial

import gymnasium
from stable_baselines3 import SAC

from benchmarks.harness import Figure, print_table, rate, report
from handrail.agents.sac import Sac
from handrail.agents.spice import SpiceConfig
from handrail.core.rollout import Rollout
from handrail.envs.point.env import Point, PointConfig

STORED, UPDATES, TURNS = 2000, 50, 5
SETTINGS = {"our defaults": (64, 64), "our networks and its batch": (64, 256), "its defaults": (256, 256)}


def ours(width: int, batch: int) -> Callable[[], object]:
    config = SpiceConfig(warm_up_steps=STORED, batch=batch, policy={"hidden": (width, width), "activation": "relu"})
    env = Point(PointConfig(), config.rows)
    agent, steps = Sac(config, env.spec), UPDATES // config.rows
    rollout = Rollout(env, agent.policy, seed=0, purpose="training")
    agent.update(rollout.collect(ticks=STORED // config.rows), 0)
    return partial(agent.update, rollout.collect(ticks=steps), 0)


def theirs(width: int, batch: int) -> Callable[[], object]:
    """Like ours, it has twin critics with targets, two ReLU layers in each network, and a tuned temperature."""
    env, layers = gymnasium.make("handrail/MidObstacle-v0"), {"net_arch": [width, width]}
    agent = SAC("MlpPolicy", env, learning_starts=STORED, policy_kwargs=layers, seed=0, device="cpu")
    return partial(agent.learn(STORED).train, UPDATES, batch)


def main() -> list[Figure]:
    rows, figures = [], []
    for name, (width, batch) in SETTINGS.items():
        sides = ours(width, batch), theirs(width, batch)
        turns = [[rate(update, UPDATES) for update in sides] for _ in range(TURNS)]
        mine, peer = map(max, zip(*turns, strict=True))  # the first turn compiles
        rows.append((name.capitalize(), f"2 x {width}", batch, f"{mine:,.0f}", f"{peer:,.0f}"))
        figures.append(Figure.at_least(f"SAC's updates, with {name}", "Stable-Baselines3", mine / peer, 3))
    print_table(["Settings", "Layers", "Batch", "Ours, updates/s", "Stable-Baselines3"], rows)
    return figures


if __name__ == "__main__":
    report(main())
