"""Each plant's mean return and share of episodes with a violation, under four policies. Arguments may name plants."""

import sys

import pandas as pd

from benchmarks.harness import print_table
from benchmarks.plants import CAUTIOUS, HELD_OUT, PLANTS, log, make, totals

EPISODES = 100


def cell(episodes: pd.DataFrame) -> str:
    return f"{episodes.reward.mean():.1f}; {(episodes.cost > 0).mean():.1%}"


def row(name: str) -> tuple[str, ...]:
    plant, space = PLANTS[name], make(name).action_space
    space.seed(0)
    logged = log(name).groupby("episode")[["reward", "cost"]].sum()[:-1]
    bold = cell(totals(name, plant.bold, EPISODES)) if name in CAUTIOUS else "-"
    random = cell(totals(name, lambda _: space.sample(), EPISODES))
    return name, cell(totals(name, plant.controller, EPISODES)), cell(logged), bold, random


if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in PLANTS if name not in HELD_OUT]
    print_table(["Plant", "Controller", "Its log", "Bold controller", "Random actions"], list(map(row, names)))
