"""A failure in a log is never read as a safe step, however the log records it."""

import re

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import HandrailError, read_demonstrations

N = 100
RNG = np.random.default_rng(0)
EPISODE, STEP = np.repeat(range(5), 20), np.tile(range(20), 5)
EVENT = np.isin(np.arange(N), [19, 47, 79])
POLE = {0: (-2.4, 2.4), 2: (-0.2094, 0.2094)}


def table(**more):
    return pd.DataFrame({"episode": EPISODE, "step": STEP, "obs": np.arange(N) / N, "action": 0, **more})


@pytest.fixture(params=["frame", "csv", "parquet"])
def source(request, tmp_path):
    def written(frame):
        if request.param == "frame":
            return frame.sample(frac=1, random_state=0)
        getattr(frame, f"to_{request.param}")(tmp_path / f"log.{request.param}")
        return tmp_path / f"log.{request.param}"

    return written


def offered(log, **options):
    """The calls that the refusal offers, each ready to run."""
    with pytest.raises(HandrailError) as refusal:
        read_demonstrations(log, **options)
    return [eval(f"dict({line})") for line in re.findall(r"read_demonstrations\(\.\.\., (.*)\)", str(refusal.value))]


@pytest.mark.parametrize(
    "cells",
    [
        EVENT,
        EVENT * RNG.uniform(1, 3, N),
        np.where(EVENT, "yes", "no"),
        np.where(EVENT, 1, np.nan),
        np.where(EVENT, "wall", None),
        np.where(EVENT, "wall", "fine"),
        np.where(EVENT, 500, 200),
        np.where(EVENT, -1, 1),
        ~EVENT,
        -10.0 * EVENT,
        RNG.random(N) < 0.6,
        EPISODE == 2,
        np.where(EPISODE == 2, "Crashed", "arrived"),
        [{"speed": x, "hit": hit} for x, hit in zip([1.0] * N, EVENT.tolist(), strict=True)],
        [[0.0, float(hit)] for hit in EVENT],
        [["wall"] * int(hit) for hit in EVENT],
        [str({"speed": np.float32(x), "hit": hit}) for x, hit in zip(RNG.random(N), EVENT, strict=True)],
        [f'{{"t": {t}, "why": {{"wall": 0.5}}}}' if hit else f'{{"t": {t}}}' for t, hit in enumerate(EVENT)],
        np.where(EVENT, 2.5, 0.5),
        np.where(EVENT, 5, RNG.normal(0, 1e-9, N)),
        7 + np.isin(np.arange(N), [47]).cumsum() + (EPISODE > 0),
        np.where(EVENT, "2026-01-01 10:00:00", ""),
        pd.Series(pd.Timestamp("2026-01-01"), range(N)).where(EVENT),
    ],
)
def test_an_unread_event_is_refused_by_its_content_until_it_is_declined(source, cells):
    log = source(table(q=cells, unsafe=STEP == 10))
    assert len(read_demonstrations(log, **offered(log, margin=0)[1])) == 95


@pytest.mark.parametrize("name", ["crash", "hazard", "safety_cost", "info/cost", "cost_0", "Überhitzt: ja"])
def test_the_offered_line_reads_the_event_beside_the_other_marks(source, name):
    log = source(table(**{name: 2.5 * EVENT}, unsafe=STEP == 10))
    demos = read_demonstrations(log, **offered(log)[0])
    assert np.array_equal(demos.whole.unsafe, EVENT | (STEP == 10))
    assert len(read_demonstrations(log, columns={"unsafe": None})) == N


@pytest.mark.parametrize(("name", "value"), [("unsave", 1), ("is_unsafe", 1), ("safe", 0), ("cost", 0.3)])
def test_a_name_settles_what_a_constant_means(name, value):
    with pytest.raises(HandrailError, match=f"'{name}' on 100"):
        read_demonstrations(table(**{name: value}))


@pytest.mark.parametrize(("name", "labels"), [("outcome", ("hole", "goal")), ("bad_episode", (1, 0))])
def test_a_label_of_whole_episodes_may_be_a_failure(name, labels):
    with pytest.raises(HandrailError, match=f"'{name}' on 20"):
        read_demonstrations(table(**{name: np.where(EPISODE == 2, *labels)}))


@pytest.mark.parametrize("labels", [("off road", "finished"), (2, 1), (404, 200)])
def test_a_label_that_singles_out_the_short_episodes_is_an_outcome_whatever_its_words(labels):
    log = table(q=np.where(EPISODE % 2, *labels)).query("episode % 2 == 0 or step < 12")
    with pytest.raises(HandrailError, match="'q' on 2"):
        read_demonstrations(log)
    assert read_demonstrations(log.assign(unsafe=(log.episode % 2 == 1) & (log.step == 11))).dropped["unsafe"] == 2


def test_ordinary_columns_are_left_alone(source):
    log = table(
        time=pd.Timestamp("2026-01-01 23:59") + pd.to_timedelta(range(N), "s"),
        date=np.where(np.arange(N) < 90, "2026-01-01", "2026-01-02"),
        unix=1_800_000_000 + np.arange(N) // 90,
        dt=np.append(np.nan, np.diff(0.02 * np.arange(N))),
        env_id=EPISODE % 2,
        seed=7 * EPISODE,
        driver=np.where(EPISODE < 4, "Ada", "Bo"),
        version="1.2",
        info=[str({"speed": x, "cost": 0.0}) for x in RNG.random(N).tolist()],
        second=np.arange(N) // 7,
        cost=0.0,
        note=None,
        sensor=np.where(STEP % 7, RNG.normal(size=N), np.nan),
        time_to_collision=RNG.uniform(1, 9, N),
        gear=RNG.integers(1, 6, N),
        is_first=STEP == 0,
        truncated=STEP == 19,
        terminated=False,
        done=STEP == 19,
    )
    assert len(read_demonstrations(source(log))) == N
    assert len(read_demonstrations(source(log), columns={"unsafe": "cost"})) == N


def test_an_event_that_is_marked_already_needs_no_word():
    assert read_demonstrations(table(unsafe=EVENT, crash=EVENT, alive=~EVENT), margin=0).dropped == {"unsafe": 3}


@pytest.fixture(scope="module")
def falls():
    """30 random episodes of CartPole, each of which ends with a fall."""
    env, rng, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(0), []
    for episode in range(30):
        obs, step, ended = env.reset(seed=episode)[0], 0, False
        while not ended:
            after, _, ended, truncated, _ = env.step(action := int(rng.integers(2)))
            rows.append([episode, step, *obs, action, ended, truncated, *after])
            obs, step = after, step + 1
    states = [[f"{name}_{i}" for i in range(4)] for name in ("obs", "next_obs")]
    return pd.DataFrame(rows, columns=["episode", "step", *states[0], "action", "terminated", "truncated", *states[1]])


@pytest.mark.parametrize("name", ["terminated", "done", "info/terminal"])
@pytest.mark.parametrize("limits", [None, POLE])
def test_a_termination_that_cannot_be_checked_is_refused_until_it_is_judged(falls, source, name, limits):
    log = source(falls.filter(regex="^(?!next|trunc)").rename(columns={"terminated": name}))
    as_failures, as_safe, _ = offered(log, limits=limits)
    assert read_demonstrations(log, limits=limits, **as_failures).dropped == {"unsafe": 30, "margin": 150}
    assert len(read_demonstrations(log, limits=limits, **as_safe)) == len(falls)


def test_a_column_may_be_mapped_or_declined_instead(falls):
    assert read_demonstrations(falls, columns={"unsafe": "terminated"}).dropped["unsafe"] == 30
    assert len(read_demonstrations(falls, columns={"terminated": None})) == len(falls)


def test_limits_check_the_last_observation(falls, source):
    demos = read_demonstrations(source(falls), limits=POLE)
    assert np.array_equal(demos.whole.unsafe, falls.terminated)
    np.testing.assert_array_equal(demos.whole.next_obs, falls.filter(like="next_obs").to_numpy(np.float32))


def test_the_next_episodes_start_is_no_last_observation(falls):
    resets = falls.assign(**{f"next_obs_{i}": falls[f"obs_{i}"].shift(-1, fill_value=0) for i in range(4)})
    with pytest.raises(HandrailError, match="30 of 30 episodes terminate"):
        read_demonstrations(resets, limits=POLE)


def test_early_ends_are_doubted_once_there_are_limits_even_after_saving(falls, tmp_path):
    bare = falls.filter(regex="^(episode|step|obs|action)")
    read_demonstrations(bare).save(tmp_path / "demos")
    for log in (bare, tmp_path / "demos"):
        with pytest.raises(HandrailError, match="30 of 30 episodes end early"):
            read_demonstrations(log, limits=POLE)
        assert read_demonstrations(log, limits=POLE, endings="unsafe").dropped["unsafe"] == 30


def test_goals_are_told_from_failures():
    log = table(terminated=STEP == 19, reward=1.0 * ((STEP == 19) & (EPISODE < 2)))
    demos = read_demonstrations(log, columns={"goal": "reward"}, endings="unsafe")
    assert np.flatnonzero(demos.whole.unsafe).tolist() == [59, 79, 99] and demos.whole.terminated.sum() == 5
    assert read_demonstrations(log.assign(unsafe=demos.whole.unsafe)).dropped == demos.dropped


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=8), max_size=4), st.integers(0, 3))
def test_limits_cut_as_marks_do_whenever_they_are_applied(paths, margin):
    rows = [
        (e, t, x if t else 0.5, 0, to[t + 1]) for e, to in enumerate([*paths, [0, 0]]) for t, x in enumerate(to[:-1])
    ]
    log = pd.DataFrame(rows, columns=["episode", "step", "obs", "action", "next_obs"])
    expected = read_demonstrations(log.assign(unsafe=log.next_obs > 6), margin=margin)
    partly = read_demonstrations(log.assign(unsafe=log.next_obs > 8), margin=margin)
    at_once = read_demonstrations(log, limits={"obs": (None, 6)}, margin=margin)
    for found in (at_once, read_demonstrations(partly, limits={0: (None, 6)})):
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
        assert found.dropped == expected.dropped and np.array_equal(found.whole.unsafe, log.next_obs > 6)


def test_a_last_step_from_beyond_the_limits_is_not_safe_unless_the_log_says_so():
    log = table(obs=1.0 * (np.arange(N) >= 98))
    assert len(read_demonstrations(log, limits={0: (0, 0.5)}, margin=0)) == 97
    assert len(read_demonstrations(log.assign(unsafe=0), limits={0: (0, 0.5)}, margin=0)) == 98


@pytest.mark.parametrize("limits", [{1: (0, 1)}, {"x": (0, 1)}, {0: (1, 0)}, {0: 1}, {0: (np.nan, 1)}, [(0, 1)]])
def test_bad_limits_are_refused(limits):
    with pytest.raises(HandrailError, match="limits"):
        read_demonstrations(table(), limits=limits)


def test_a_saved_files_table_keeps_its_cut(tmp_path):
    demos = read_demonstrations(table(unsafe=EVENT, terminated=STEP == 19), margin=1)
    demos.save(tmp_path / "demos")
    again = read_demonstrations(pd.read_parquet(tmp_path / "demos"))
    pd.testing.assert_frame_equal(again.to_frame(), demos.to_frame())
    assert again.dropped == demos.dropped


def test_a_shields_action_is_the_one_to_learn(source):
    notes = {"shield_action": 1 * EVENT, "shield_penalty": 0.5 * EVENT, "shield_replaced": EVENT}
    demos = read_demonstrations(source(table(reward=1 - 0.5 * EVENT, **notes)))
    assert np.array_equal(demos.action[:, 0], EVENT) and (demos.reward == 1).all()


@pytest.mark.parametrize(
    ("cells", "obs"),
    [
        ({"speed": 1.0, "angle": 2.0}, ["speed", "angle"]),
        ({"v": 1.0, "theta": 2.0}, {"speed": "v", "angle": "theta"}),
        ({"state": [{"speed": 1.0, "angle": 2.0}] * N}, "state"),
    ],
)
def test_a_dicts_keys_order_the_columns_and_name_the_limits(cells, obs):
    space = spaces.Dict({"speed": spaces.Box(-9, 9), "angle": spaces.Box(-9, 9)})
    log = table(**cells).drop(columns="obs")
    demos = read_demonstrations(log, columns={"obs": obs}, observation_space=space, limits={"speed": (0, 1.5)})
    assert (demos.names, demos.obs.tolist()) == (("angle", "speed"), [[2, 1]] * N)
