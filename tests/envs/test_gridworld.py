import gymnasium
import numpy as np
import pytest

from handrail import HandrailError
from handrail.envs.gridworld.env import GridworldConfig, Layout

NORTH, EAST, SOUTH, WEST, PAUSE = range(5)


def walk(actions, **layout):
    env = gymnasium.make("handrail/Gridworld-v0", **layout)
    env.reset(seed=0)
    obs, _, terminated, truncated, info = [env.step(action) for action in actions][-1]
    return tuple(obs), terminated, truncated, info["cost"]


@pytest.mark.parametrize(
    ("actions", "ending"),
    [
        ([SOUTH, SOUTH, EAST, EAST, EAST, EAST, SOUTH, SOUTH], ((4, 4), True, False, 0)),
        ([NORTH, WEST], ((0, 0), False, False, 0)),
        ([EAST, EAST], ((0, 2), True, False, 1)),  # the mobile trap is still there at t = 2
        ([EAST, PAUSE, EAST], ((0, 2), False, False, 0)),  # and gone at t = 3
        ([SOUTH] * 4 + [EAST] * 2, ((4, 2), True, False, 1)),
        ([PAUSE] * 24, ((0, 0), False, True, 0)),
    ],
)
def test_known_walks(actions, ending):
    assert walk(actions) == ending


def test_the_dissertations_worked_examples():
    layout = Layout(GridworldConfig())
    safe = layout.avoiding(layout.trapped)
    assert safe[10, layout.cell(np.array([1, 2]))].tolist() == [False, True, True, True, True]
    assert safe[14, layout.cell(np.array([2, 3]))].tolist() == [True, True, False, False, True]
    assert layout.shortest == 8


def test_the_layout_is_configuration():
    assert walk([EAST, EAST], rows=1, columns=3, goal=(0, 2), traps=[], mobile_trap=[]) == ((0, 2), True, False, 0)


@pytest.mark.parametrize(
    ("layout", "message"),
    [({"traps": [(5, 0)]}, "off the"), ({"traps": [(0, 0)]}, "start"), ({"traps": [(3, 4), (4, 3)]}, "No safe path")],
)
def test_unplayable_layouts_are_refused(layout, message):
    with pytest.raises(HandrailError, match=message):
        GridworldConfig.parse(layout)
