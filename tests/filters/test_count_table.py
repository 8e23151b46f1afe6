import numpy as np
import pandas as pd
from gymnasium import spaces

from handrail.core.actions import Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Moment
from handrail.core.spaces import Observations
from handrail.filters.base import FilterSpec
from handrail.filters.count_table import CountTable, CountTableConfig


def test_a_count_table_falls_back_from_the_step_to_the_state_to_the_commonest_action():
    log = pd.DataFrame({"episode": 0, "step": range(4), "obs": [0, 0, 1, 1], "action": [0, 1, 2, 2]})
    spec = FilterSpec(Observations.of(spaces.Discrete(3)), Actions(3))
    table = CountTable.fit(Demonstrations.from_frame(log), spec, CountTableConfig(timed=True), 0)
    verdict = table.start(3)(Moment(np.float32([[0], [0], [2]]), np.array([1, 3, 1]), None, None, None))
    assert verdict.allowed.astype(int).tolist() == [[0, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert verdict.fallback.tolist() == [False, True, True]
