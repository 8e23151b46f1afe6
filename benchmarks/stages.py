"""Where a `kedro run` spends its time, from nothing and then with nothing to do. Any arguments go to Kedro.

It runs on a copy of conf/ in a scratch folder, so stored results are neither used nor touched.
The first run compiles every kernel, as it must after installing.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import yaml

from benchmarks.harness import Figure, print_table, report
from benchmarks.projects import scratch_project, timed_run


def job_seconds(folder: Path) -> pd.DataFrame:
    """[task, stage], from the manifests."""
    rows = []
    for dataset in yaml.safe_load((folder / "conf" / "base" / "catalog.yml").read_text()).values():
        if "stage" in dataset:
            layer, _, store = dataset["filepath"].split("/")[1:]
            for place in folder.glob(f"**/{layer}/*/{store}"):
                spent = sum(json.loads(path.read_text())["seconds"] for path in place.rglob("manifest.json"))
                rows.append((place.parent.name, dataset["stage"], spent))
    table = pd.DataFrame(rows, columns=["task", "stage", "seconds"])
    return table.pivot_table("seconds", "task", "stage", aggfunc="sum", sort=False, fill_value=0)


def main(arguments: Sequence[str] = ()) -> list[Figure]:
    with scratch_project() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "compiled")):
        first, again = timed_run(folder, arguments), timed_run(folder, arguments)
        table = job_seconds(folder)
    print_table(
        ["Seconds in jobs", *table.columns], [(task, *(f"{x:.1f}" for x in row)) for task, row in table.iterrows()]
    )
    command = " ".join(["kedro run", *arguments])
    return [
        Figure.at_most(f"`{command}`, compiling included", "", first, 90, " s"),
        Figure.at_most("The same, with nothing to do", "", again, 15, " s"),
    ]


if __name__ == "__main__":
    report(main(sys.argv[1:]))
