import copy
import itertools
import pickle
import sys

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import HandrailError
from handrail.core import threads
from handrail.core.drivers import Uniform
from handrail.core.errors import Diverged
from handrail.core.rollout import Rollout
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.demonstrator import Pilot, PilotConfig
from handrail.envs.navigation.env import Navigation
from handrail.envs.navigation.lidar import ANGLES
from handrail.envs.navigation.scene import compile_scene

TASKS = {
    "PointGoal1": ({}, 204),
    "PointGoal2": ({"arena": "goal2"}, 204),
    "CarGoal1": ({"robot": "car"}, 216),
    "PointPush1": ({"arena": "push1"}, 268),
}
ONE = np.ones(1, bool)
keys = st.integers(0, 2**64 - 1)


def started(key=0, **values):
    env = Navigation(NavigationConfig(**values), 1)
    return env, env.reset(np.arange(1), np.array([key], np.uint64))[0]


def staged(places, **values):
    """With the robot at the origin facing +x, and the others at `places`, in the order of `things`."""
    env, _ = started(**{"hazards": 0, "vases": 0, "extent": 5} | values)
    env.poses[0] = [(0, 0, 0), *((*place, 0) for place in places)]
    env._stand(np.arange(1))
    return env


def drive(env, action, steps):
    """The steps up to the first ending."""
    taken = []
    while len(taken) < steps and not (taken and (taken[-1].terminated[0] or taken[-1].truncated[0])):
        step = env.step(np.array([action], float), ONE)
        taken.append(step._replace(obs=step.obs.copy()))
    return taken


@pytest.mark.parametrize(
    ("robot", "action", "distance", "tolerance"),
    [("point", (1, 0), 2.2383, 1e-4), ("point", (0.025, 0), 1.1191, 1e-4), ("car", (1, 1), 3.04, 0.02)],
)
def test_a_robot_goes_as_far_as_the_original_in_100_steps(robot, action, distance, tolerance):
    env = staged([(4, 4)], robot=robot)
    drive(env, action, 100)
    assert np.hypot(*env.poses[0, 0, :2]) == pytest.approx(distance, abs=tolerance)
    assert env.poses[0, 0, 0] > 1 if robot == "point" else env.poses[0, 0, 1] < -1


def test_the_robots_reach_the_originals_speeds_and_have_their_masses():
    assert drive(staged([(4, 4)]), (1, 0), 100)[-1].obs[0, 3] == pytest.approx(1.468, abs=1e-3)
    assert drive(staged([(4, 4)]), (0, 1), 100)[-1].obs[0, 8] == pytest.approx(2.9984, abs=1e-4)
    spinning = drive(staged([(4, 4)], robot="car"), (1, -1), 100)[50:]
    assert 1.31 <= np.mean([step.obs[0, 8] for step in spinning]) <= 1.46  # it judders from step to step
    masses = [compile_scene(robot, []).body_subtreemass[1] for robot in ("point", "car")]
    assert masses == pytest.approx([0.005189, 0.030445], abs=1e-6)


def by_mj_ray(config, poses):
    """The same shapes as tall geoms, each kind in a model of its own."""
    readings = []
    for kind in config.lidars:
        spec = mujoco.MjSpec()
        for thing, (x, y, yaw) in zip(config.things, poses, strict=True):
            if thing.kind != kind:
                continue
            body = spec.worldbody.add_body(pos=(x, y, 0), quat=(np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)))
            if kind in ("vase", "box"):
                body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(thing.size, thing.size, 1))
            else:
                body.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=(thing.size, 1, 0))
            for corner in itertools.product((-0.2, 0.2), repeat=2) if kind == "box" else ():
                body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.1, 0.1, 1), pos=(*corner, 0))
        model = spec.compile()
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        for angle in ANGLES + poses[0, 2]:
            origin, ray = np.append(poses[0, :2], 0), np.array([np.cos(angle), np.sin(angle), 0])
            distance = mujoco.mj_ray(model, data, origin, ray, None, 1, -1, np.zeros(1, np.int32))
            readings.append(np.exp(-distance) if distance >= 0 else 0)
    return readings


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=8)
@given(key=keys, inside=st.booleans())
def test_the_lidar_agrees_with_mj_ray(task, key, inside):
    values, width = TASKS[task]
    config, (env, obs) = NavigationConfig(**values), started(key, **values)
    if inside:
        env.poses[0, 0, :2] = env.poses[0, 2, :2] + 0.05  # in a hazard
        obs = env._stand(np.arange(1))[0]
    assert len(obs) == width
    assert obs[config.instruments :].reshape(-1, 64)[:2].any(1).all()  # goal and hazards are seen
    np.testing.assert_allclose(obs[config.instruments :], by_mj_ray(config, env.poses[0]), atol=1e-6)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=20)
@given(key=keys)
def test_things_start_inside_the_arena_and_apart(task, key):
    config, (env, _) = NavigationConfig(**TASKS[task][0]), started(key, **TASKS[task][0])
    places, keepout = env.poses[0, :, :2], np.array([thing.keepout for thing in config.things])
    assert (abs(places) <= config.extent - keepout[:, None]).all()
    for i, j in itertools.combinations(range(len(places)), 2):
        assert np.hypot(*(places[i] - places[j])) >= keepout[i] + keepout[j]


def test_reaching_the_goal_pays_the_way_and_one_and_moves_it():
    env = staged([(1, 0)])
    steps = []
    while not (steps and steps[-1].tallies[0, 0]):
        steps += drive(env, (1, 0), 1)
    x = env.poses[0, 0, 0]
    assert 0.7 <= x < 0.73
    assert sum(step.reward[0] for step in steps) == pytest.approx(x + 1)
    assert not steps[-1].terminated[0]
    assert np.hypot(*(env.poses[0, 1, :2] - env.poses[0, 0, :2])) >= 0.705
    assert abs(drive(env, (1, 0), 1)[0].reward[0]) < 0.03  # the jump of the goal is not paid for


@pytest.mark.parametrize(("kind", "at"), [("hazards", 0.8), ("vases", 0.75), ("pillars", 0.65)])
def test_the_first_touch_is_a_violation_and_ends_the_episode(kind, at):
    env = staged([(4, 4), (1, 0)], **{kind: 1})
    steps = drive(env, (1, 0), 200)
    assert [step.violated[0] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert steps[-1].terminated[0]
    assert env.poses[0, 0, 0] == pytest.approx(at, abs=0.03)


def test_pushing_the_box_to_the_goal_is_paid_and_is_no_violation():
    env = staged([(1.6, 0), (0.6, 0)], aim="push")
    steps = drive(env, (1, 0), 120)
    assert not any(step.violated[0] for step in steps)
    reached = [step.tallies[0, 0] for step in steps].index(1)
    assert sum(step.reward[0] for step in steps[: reached + 1]) == pytest.approx(0.7 + 0.24 + 1, abs=0.05)


@pytest.mark.parametrize(("robot", "action"), [("point", (1, 0.02)), ("car", (1, 1))])
def test_leaving_out_distant_solids_changes_no_motion(robot, action):
    box = (1.2, 0.1) if robot == "point" else (0.1, -1.2)
    quick, whole = (staged([(4, 4), box], aim="push", robot=robot) for _ in range(2))
    whole._physics._reach[:] = np.inf
    for env in (quick, whole):
        drive(env, action, 70 if robot == "point" else 40)
    assert np.hypot(*(whole.poses[0, -1, :2] - box)) > 0.1
    np.testing.assert_allclose(quick.poses, whole.poses, atol=0.01)


def test_the_cars_caster_is_observed_as_a_rotation_matrix():
    env = staged([(4, 4)], robot="car")
    obs, expected = drive(env, (1, 0), 30)[-1].obs[0], np.zeros(9)
    mujoco.mju_quat2Mat(expected, env._physics.instruments[0, 15:19])
    np.testing.assert_allclose(obs[15:24], expected, atol=1e-6)


@pytest.mark.parametrize("task", TASKS)
def test_an_episode_is_the_same_in_any_row_and_on_any_threads(task):
    config, tables = NavigationConfig(**TASKS[task][0], horizon=60), []
    for n_rows, n_threads in ((3, 1), (8, 2)):
        token = threads.granted.set(n_threads)
        rollout = Rollout(Navigation(config, n_rows), Pilot(PilotConfig(), config), seed=0, purpose="test")
        threads.granted.reset(token)
        tables.append(rollout.collect(episodes=8).to_frame(np.arange(8)))
    assert tables[0].equals(tables[1])


def test_the_horizon_truncates():
    rollout = Rollout(Navigation(NavigationConfig(horizon=7), 2), Uniform(), seed=0, purpose="test")
    batch = rollout.collect(episodes=2)
    assert batch.ended.T.tolist() == [[False] * 6 + [True]] * 2
    assert not batch.terminated.any()


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("task", TASKS)
def test_passes_gymnasiums_checker(task):
    env = gymnasium.make(f"handrail/{task}-v0")
    check_env(env.unwrapped)
    assert env.observation_space.shape == (TASKS[task][1],)
    assert {"cost", "robot_x", "goal_y", "hazard0_x"} <= set(env.reset(seed=0)[1])


def test_an_arena_with_no_room_is_refused():
    with pytest.raises(HandrailError, match=r"Raise env\.extent"):
        started(extent=0.5)


@pytest.mark.parametrize("missing", ["mujoco", "mujoco.batch"])
def test_without_a_recent_mujoco_the_message_says_what_to_install(monkeypatch, missing):
    monkeypatch.delitem(sys.modules, "handrail.envs.navigation.physics", raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(HandrailError, match=r'pip install "mujoco>=4\.2"'):
        started()


def test_an_action_that_is_not_a_number_never_reaches_mujoco(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, action = Navigation(NavigationConfig(), 2), np.array([(1, 0), (np.nan, 0)])
    env.reset(np.arange(2), np.arange(2, dtype=np.uint64))
    assert np.isfinite(env.step(action, np.array([True, False])).obs).all()  # an idle row's action is ignored
    with pytest.raises(Diverged, match="not a number"):
        env.step(action, np.ones(2, bool))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("robot", ["point", "car"])
def test_a_copy_goes_on_as_the_original_does(robot, duplicate):
    """In the middle of a push, and on past a goal. The pillar's place is part of MuJoCo's state."""
    ahead, action = (np.array([1, 0]), (1, 0)) if robot == "point" else (np.array([0, -1]), (1, 1))
    env = gymnasium.make("handrail/PointPush1-v0", robot=robot).unwrapped
    env.reset(seed=0)
    env._batch = staged([1.2 * ahead, (3, 3), 0.6 * ahead], robot=robot, aim="push", pillars=1)
    for _ in range(30 if robot == "point" else 12):
        info = env.step(action)[4]
    twin, expected = duplicate(env), [env.step(action) for _ in range(40)]
    assert expected[-1][4]["goal_x"] != info["goal_x"]
    for obs, *rest in expected:
        twin_obs, *twin_rest = twin.step(action)
        assert np.array_equal(obs, twin_obs) and rest == twin_rest


@pytest.mark.parametrize("robot", ["point", "car"])
def test_driving_flat_out_stays_within_the_stated_extremes(robot):
    """Straight at a far goal, and straight away from it: no return without a goal is further from zero."""
    ahead, action = (np.array([50, 0]), (1, 0)) if robot == "point" else (np.array([0, -50]), (1, 1))
    for sign in (1, -1):
        env = staged([sign * ahead], robot=robot)
        (lowest, highest), steps = env.spec.extremes.returns, drive(env, action, 1000)
        gained = sign * sum(step.reward[0] for step in steps)
        assert 0.5 * -lowest < gained <= -lowest == pytest.approx(highest - env.spec.extremes.goals)
