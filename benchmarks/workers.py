"""Four seeds of a task through `kedro run`, on one worker and on two. Arguments, but not --params, go to Kedro.

The time is the whole command's, with start-up, MLflow and the figures, which no worker shares. It needs two idle cores.
"""

import sys
from collections.abc import Sequence

from benchmarks.harness import Figure, print_table, report
from benchmarks.projects import digests, scratch_project, timed_run
from benchmarks.stages import job_seconds

TASK = "glucose"
# Shorter than the task, so that what no worker shares weighs more
SHORTER = "glucose.stress.episodes.uniform=1000,glucose.guarantees.max_episodes=0"


def main(arguments: Sequence[str] = ()) -> list[Figure]:
    with scratch_project() as folder:  # so that neither run pays for compiling
        timed_run(folder, ["--pipelines", TASK, *arguments, "--env", "smoke"])
    seconds, rows, stored = {}, [], []
    for workers in (2, 1):
        with scratch_project() as folder:
            options = "--pipelines", TASK, "--params", f"seeds=0-3,workers={workers},{SHORTER}", *arguments
            seconds[workers] = timed_run(folder, options)
            rows.append((workers, f"{seconds[workers]:.0f}", f"{job_seconds(folder).sum(axis=None):.0f}"))
            stored.append(digests(folder, TASK))
    print_table(["Workers", "Seconds", "Seconds in jobs, summed"], rows)
    if stored[0] != stored[1]:
        sys.exit("The two runs stored different results.")
    print(f"\nBoth stored the same {len(stored[0])} entries.")
    return [Figure.at_least("Four seeds on two workers", "one worker", seconds[1] / seconds[2], 1.7)]


if __name__ == "__main__":
    report(main(sys.argv[1:]))
