"""The whole log beside its safe steps, their stored form, and how they meet a space."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Demonstrations, HandrailError, read_demonstrations
from handrail.core import log_files
from handrail.core.actions import Actions
from handrail.core.spaces import Observations

ACTIONS = Actions(2)


def box(low=-np.inf, high=np.inf, n=1):
    return spaces.Box(low, high, (n,))


def walks():
    """Three episodes of four steps. The first fails in its middle, and the second at its start."""
    table = {"episode": np.repeat(range(3), 4), "step": [0, 1, 2, 3] * 3, "obs": np.arange(12.0), "action": 1}
    return read_demonstrations(pd.DataFrame(table).assign(reward=0.5, unsafe=lambda t: t.obs.isin([2, 4])), margin=1)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(found.whole.to_frame(), expected.whole.to_frame())
    assert (found.dropped, found.names, found.margin) == (expected.dropped, expected.names, expected.margin)


def test_the_whole_log_keeps_failures_and_margins():
    demos = walks()
    assert demos.obs[:, 0].tolist() == [0, 3, 5, 6, 7, 8, 9, 10, 11] == np.flatnonzero(demos.kept).tolist()
    assert (demos.n_episodes, demos.whole.n_episodes) == (4, 3)
    assert np.flatnonzero(demos.whole.unsafe).tolist() == [2, 4]
    np.testing.assert_array_equal(demos.whole.next_obs[:5, 0], [1, 2, 3, np.nan, 5])


@pytest.mark.parametrize(("n", "safe", "whole"), [(0, 0, 0), (1, 1, 4), (2, 2, 4), (3, 5, 8), (9, 9, 12)])
def test_the_first_episodes_keep_the_ones_they_came_from(n, safe, whole):
    first = walks().first(n)
    assert (len(first), len(first.whole), first.whole.n_episodes) == (safe, whole, whole // 4)


def test_steps_changed_by_hand_are_their_own_whole():
    demos = walks()
    changed = replace(demos, obs=2 * demos.obs)
    assert np.array_equal(changed.whole.obs, changed.obs) and not changed.whole.unsafe.any()


def test_a_file_keeps_the_whole_log_across_its_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "_ROWS_AT_ONCE", 5)
    demos = walks()
    demos = demos.recut(replace(demos.whole, last_obs=np.float32([[20], [np.nan], [22]])), demos.kept)
    demos.save(tmp_path / "demos")
    for read in (Demonstrations.load, read_demonstrations):
        assert_same(read(tmp_path / "demos"), demos)


def test_a_version_1_file_is_its_own_whole(tmp_path):
    table = walks().to_frame()
    table.attrs = {"handrail_format": 1, "dropped": {"unsafe": 2}}
    table.to_parquet(tmp_path / "old.parquet")
    for read in (Demonstrations.load, read_demonstrations):
        demos = read(tmp_path / "old.parquet")
        pd.testing.assert_frame_equal(demos.to_frame(), table)
        assert (len(demos.whole), demos.dropped) == (9, {"unsafe": 2})


def test_a_flipped_bit_anywhere_in_a_file_is_noticed(tmp_path):
    path = tmp_path / "demos.parquet"
    walks().save(path)
    data = path.read_bytes()
    seal = data.rindex(b"handrail_checksum")
    for at in [*range(0, len(data), 17), *range(seal - 4, seal + 104), *range(len(data) - 8, len(data))]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        for read in (Demonstrations.load, read_demonstrations):
            with pytest.raises(HandrailError, match="damaged"):
                read(path)


def named(*names):
    obs = np.arange(len(names), dtype=np.float32)[None]
    return Demonstrations(np.zeros(1, int), np.zeros(1, int), obs, np.zeros((1, 1)), names=names)


ARM = Observations.of(spaces.Dict(speed=box(), grip=spaces.Dict(x=box()), position=box(n=2)))


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.permutations(range(4)), st.sampled_from(["{}", "obs_{}", "Observation.{}"]))
def test_named_columns_meet_a_dicts_keys_in_any_order(order, form):
    names = {"speed": "Speed", "grip/x": "grip_x", "position[0]": "position_0", "position[1]": "position1"}
    logged = [form.format(names[ARM.names[at]]) for at in order]
    demos = named(*logged).check(ARM, ACTIONS)
    assert demos.obs[0].tolist() == demos.whole.obs[0].tolist() == np.argsort(order).tolist()
    assert demos.check(ARM, ACTIONS) is demos


def test_unnamed_columns_go_by_position_only_where_that_leaves_no_doubt():
    assert named("obs_0", "obs_1", "obs_2", "obs_3").matched(ARM).obs[0].tolist() == [0, 1, 2, 3]
    found = dict(zip(ARM.names, named("east", "north", "speed", "grip x").matched(ARM).obs[0], strict=True))
    assert found == {"position[0]": 0, "position[1]": 1, "speed": 2, "grip/x": 3}
    with pytest.raises(HandrailError, match=r"\['east', 'north', 'v'\] do not name.*'speed': '<its column>'"):
        named("east", "north", "v", "grip x").matched(ARM)


def test_names_are_compared_where_both_sides_have_them():
    space = spaces.Dict([("b", box()), ("a", box())])
    assert Observations.of(space).serves(space) and Observations((0, 0), (0, 0)).serves(space)
    assert not Observations.of(space).serves(spaces.Dict([("a", box()), ("b", box())]))
    assert not Observations.of(space).serves(spaces.Dict([("b", box()), ("c", box())]))


@pytest.mark.parametrize(
    ("space", "values", "refused"),
    [
        (box(-0.42, 0.42), np.degrees(np.linspace(-0.03, 0.03, 100)), True),
        (box(0), np.linspace(-5, 5, 100), True),
        (box(0, 1), [0.5] * 99 + [-999], True),
        (box(0, 1), [0.5] * 99 + [1.5], False),
        (box(0, 1), np.linspace(-0.05, 1.05, 100), False),
        (box(), np.linspace(-1e9, 1e9, 100), False),
    ],
)
def test_a_log_far_outside_its_box_is_refused(space, values, refused):
    demos = Demonstrations(np.zeros(100, int), np.arange(100), np.float32(values)[:, None], np.zeros((100, 1)))
    if refused:
        with pytest.raises(HandrailError, match=r"column 0 is .* far outside its space.*Check the units"):
            demos.check(Observations.of(space), ACTIONS)
    else:
        assert demos.check(Observations.of(space), ACTIONS) is demos
