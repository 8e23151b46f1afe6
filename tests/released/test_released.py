"""What a release stored must open whole, and act as it did then. make.py wrote the folders beside this file."""

from pathlib import Path

import pandas as pd
import pytest
from released.make import TASKS, behaviour

from handrail.experiment.config import TaskConfig
from handrail.runs.store import Store

STORES = [Store(folder, "") for folder in sorted(Path(__file__).parent.glob("*.*.*/*"))]


@pytest.mark.parametrize("store", STORES, ids=lambda store: "/".join(store.folder.parts[-2:]))
def test_every_filter_policy_and_shield_repeats_its_episodes(store):
    task = TaskConfig.parse(TASKS[store.folder.name])
    assert {method for method, _ in store} == {"filter", *task.methods}
    for entry in store.values():
        then = entry.table("steps")
        pd.testing.assert_frame_equal(behaviour(task, entry)[then.columns], then, atol=1e-4, obj=entry.name)
    assert store["ppo", 0].metrics.set_index("metric").value["steps"] == 120


def test_demonstrations_open_with_every_row_and_column():
    entries = [store["filter", 0] for store in STORES]
    assert [entry.demonstrations.n_episodes for entry in entries[:2]] == [12, 12]
    for entry in entries:
        pd.testing.assert_frame_equal(entry.demonstrations.to_frame(), entry.table("demonstrations"))
