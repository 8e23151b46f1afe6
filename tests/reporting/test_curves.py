import numpy as np
import pandas as pd

from handrail.reporting.curves import means_over_steps, violations_over_steps

EPISODES = pd.DataFrame(
    {"steps": [10, 10, 20, 10], "return": [1, 3, 5, -99], "violations": [2, 0, 1, 4], "finished": [1, 1, 1, 0]}
).astype({"finished": bool})


def test_cumulative_violations_count_unfinished_episodes_and_keep_their_total():
    assert violations_over_steps(EPISODES, np.array([0, 10, 20, 40, 50, 80])).tolist() == [0, 2, 2, 3, 7, 7]


def test_returns_leave_out_unfinished_episodes_and_stop_with_the_run():
    np.testing.assert_equal(means_over_steps(EPISODES, np.array([10, 20, 40, 50, 80])), [1, 3, 5, 5, np.nan])
