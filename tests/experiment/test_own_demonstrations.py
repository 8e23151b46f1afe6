"""A user's demonstrator or log, checked against the task's own rule."""

import numpy as np
import pandas as pd

from handrail.core.protocols import Verdict
from handrail.experiment.components import make_demonstrator
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import play
from handrail.experiment.store import Shelf

LEDGE = {"id": "own_envs:Ledge-v0", "violation": {"bounds": {1: [-1, 1]}, "reward_below": -5}}


def logged(folder, x, methods=("ppo_st",), **columns):
    log = {"episode": 0, "step": range(len(x)), "obs_0": 0, "obs_1": x, "action": 0.0, **columns}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    source = {"file": str(folder / "log.csv"), "read": {"margin": 0}}
    return TaskConfig.parse({"env": LEDGE, "demonstrations": source, "methods": methods})


def filled(folder, jobs):
    shelf = Shelf(folder, "some_stage")
    jobs.fill(shelf)
    return shelf


def test_a_users_demonstrator_obeys_the_mask():
    class BlocksTheMiddle:
        def start(self, n_rows):
            return lambda moment: Verdict.plain(np.tile([True, False, True], (n_rows, 1)))

    task = TaskConfig.parse({"env": LEDGE | {"action_cells": 3}, "demonstrations": {"policy": "own_envs:careful"}})

    def taken(shield):
        return set(play(task.env, make_demonstrator(task), shield, 5, seed=0, purpose="test", keep=5).steps.action)

    assert taken(None) == {0, 1, 2} and taken(BlocksTheMiddle()) == {0, 2}
