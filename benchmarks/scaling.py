"""Time and peak memory of the stages' jobs at one size and at ten times that.

The two longest cases end at their task's own size. With `--full` they start there, which adds four minutes.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path

from benchmarks.harness import (
    Figure,
    default_task,
    in_fresh_process,
    peak_mb,
    print_table,
    report,
    seconds,
    shared_filter,
)
from handrail.experiment import agents, data, filtering
from handrail.experiment.config import TaskConfig
from handrail.experiment.tuning.config import with_values
from handrail.runs.entries import Entry, Origin, Outcome
from handrail.runs.jobs import Job
from handrail.runs.pool import Backend
from handrail.runs.store import Store

FLAT = 1.1  # of a process's peak memory
FIXED_UPDATES = 50  # the Transformer's updates do not grow with the log, and a task's 2,500 would hide all that does


def stored(folder: Path, work: Callable[[], Outcome]) -> Entry:
    """Do one job and store it, as a pipeline does."""
    store = Store(Path(tempfile.mkdtemp(dir=folder)), "benchmark")
    store.map([Job("benchmark", 0, work, Origin({}, {}))], Backend(workers=1))
    return store[0]


def make_filter(task: TaskConfig, folder: Path, _: Entry) -> None:
    task = with_values(task, {"transformer.updates": FIXED_UPDATES}, "task")
    demos = stored(folder, partial(data.demonstrate, task, 0))
    stored(folder, partial(data.analyse, task, 0, demos))
    weights = stored(folder, partial(filtering.fit_weights, task, 0, demos))
    stored(folder, partial(filtering.calibrate, task, 0, weights, demos))


def stress(task: TaskConfig, folder: Path, model: Entry) -> None:
    stored(folder, partial(filtering.stress, task, "uniform_st", 0, model))


def train(task: TaskConfig, folder: Path, model: Entry) -> None:
    stored(folder, partial(agents.train_online, task, "ppo_st", 0, model))


# The task, the work, the setting that grows, and whether it is one of the longest
CASES = (
    ("gridworld", make_filter, "demonstrations.count", False),
    ("glucose", make_filter, "demonstrations.count", False),
    ("gridworld", stress, "stress.episodes.uniform", False),
    ("glucose", stress, "stress.episodes.uniform", True),
    ("gridworld", train, "agents.ppo.steps", False),
    ("glucose", train, "agents.ppo.steps", True),
)


def measure(
    name: str, work: Callable, setting: str, size: int, folder: Path, model: Entry
) -> list[tuple[float, float]]:
    """Seconds and peak MB at each size. A first, small run compiles and imports."""
    tasks = (with_values(default_task(name), {setting: n}, name) for n in (size // 4, size, 10 * size))
    return [(seconds(partial(work, task, folder, model)), peak_mb()) for task in tasks][1:]


def main(full: bool = False) -> list[Figure]:
    rows, slowest, largest = [], 0.0, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, work, setting, long in CASES:
            model = stored(folder, partial(Outcome, filter=shared_filter(name)))
            size = attrgetter(setting)(default_task(name)) // (10 if long and not full else 1)
            (time, memory), (long_time, large_memory) = in_fresh_process(
                measure, name, work, setting, size, folder, model
            )
            slowest = max(slowest, long_time / time)
            largest = largest if work is make_filter else max(largest, large_memory / memory)
            times = f"{time:.1f}", f"{long_time:.1f}", f"{long_time / time:.1f}x"
            rows.append((f"`{name}.{setting}`", f"{size:,}", *times, f"{memory:,.0f}", f"{large_memory:,.0f}"))
    print_table(["Setting", "Size", "Seconds", "At 10x", "Growth", "Peak MB", "At 10x"], rows)
    return [
        Figure.at_most("Time for ten times the demonstrations, stress episodes or steps", "one tenth", slowest, 11),
        Figure.at_most("Peak memory for ten times the stress episodes or steps", "one tenth", largest, FLAT),
    ]


if __name__ == "__main__":
    report(main(full="--full" in sys.argv))
