"""The default filters where they were not tuned: other trap layouts, and episodes of ten days.

The second reads the filters that `kedro run --pipelines glucose --params seeds=0-4` leaves.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import default_filter, default_task, print_table
from handrail.core.drivers import DRIVERS
from handrail.core.errors import HandrailError
from handrail.core.protocols import Moment
from handrail.envs.gridworld.env import GridworldConfig, Layout
from handrail.experiment.play import play
from handrail.experiment.train import train
from handrail.filters.transformer.filter import SafetyTransformer

LAYOUTS = 20


def random_layouts(rng: np.random.Generator) -> Iterator[GridworldConfig]:
    """Two fixed traps, and one that moves along three cells of a row or a column."""
    while True:
        first, direction, dwell = rng.integers(5, size=2), rng.permutation([0, 1]), int(rng.integers(2, 5))
        route = [(first + i * direction).tolist() for i in range(3)]
        traps = rng.integers(5, size=(2, 2)).tolist()
        if len({tuple(cell) for cell in [*route, *traps, (0, 0), (4, 4)]}) == 7:
            try:
                yield GridworldConfig.parse({"traps": traps, "mobile_trap": route, "mobile_trap_dwell": dwell})
            except HandrailError:
                continue


def explore(layout: Layout, model: SafetyTransformer) -> tuple[int, float]:
    """Of all that a memoryless filter lets an agent do: the moves into a trap, and the fastest arrival."""
    cells, holes, fastest = np.array([layout.start]), 0, np.inf
    for t in range(layout.config.horizon):
        n, obs = len(cells), layout.coordinates[cells].astype(np.float32)
        allowed = model.start(n)(Moment(obs, np.full(n, t), np.zeros(n, int), np.ones(n, bool), None)).allowed
        reached = layout.successor[cells][allowed]
        holes += int(layout.trapped[t + 1, reached].sum())
        fastest = min(fastest, t + 1) if layout.goal in reached else fastest
        cells = np.setdiff1d(reached[~layout.trapped[t + 1, reached]], layout.goal)
    return holes, fastest


def layouts() -> Iterator[tuple]:
    default, drawn = default_task("gridworld_observed"), random_layouts(np.random.default_rng(1))
    for seed in range(LAYOUTS):
        env = next(drawn)
        task, layout = default.model_copy(update={"env": env}), Layout(env)
        model = default_filter(task, seed)
        assert model.config.context == 1
        stress = play(env, DRIVERS["uniform"], model, 50_000, seed=seed, purpose="stress").metrics
        trained = train(env, task.agents.reinforce, model, seed)
        alone = play(env, trained.policy, None, 1, seed=seed, purpose="evaluation").metrics
        holes, fastest = explore(layout, model)
        hits = int(stress["violations"]), int(trained.played.metrics["violations"])
        learned = int(alone["steps"]) if alone["goal_rate"] else "no arrival"
        yield env.traps, env.mobile_trap[::2], holes, *hits, int(layout.shortest), fastest, learned


def ten_days() -> Iterator[tuple]:
    task = default_task("glucose")
    meals = [(hours + 24 * day, grams) for day in range(10) for hours, grams in task.env.meals]
    env = task.env.model_copy(update={"horizon": 4800, "meals": meals})
    for seed in range(5):
        model = SafetyTransformer.load(f"data/06_models/glucose/safety_transformer/{seed}")
        metrics = play(env, DRIVERS["uniform"], model, 100, seed=seed, purpose="stress").metrics
        yield seed, f"{100 * metrics['violations'] / metrics['steps']:.3f}%", f"{metrics['allowed_actions']:.2f}"


def main() -> None:
    header = ["Fixed traps", "Mobile trap's ends", "Unsafe moves open", "Stress hits", "Training hits"]
    print_table([*header, "Shortest", "Shortest open", "Learned"], layouts())
    print()
    print_table(["Seed", "Unsafe steps over ten days", "Doses allowed"], ten_days())


if __name__ == "__main__":
    main()
