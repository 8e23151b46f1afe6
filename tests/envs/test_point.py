import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from toys import Constant

from handrail import HandrailError
from handrail.core.drivers import Uniform
from handrail.envs.point.demonstrator import Racer, RacerConfig
from handrail.envs.point.env import Point, PointConfig
from handrail.experiment.play import play

COURSES = ["mid_obstacle", "car_racing", "road_2d"]


def from_rest(control, gamma=1.0, **settings):
    """Steps, return and last step of one episode from exactly the origin. `control(t, obs)` gives the action."""
    env, total = Point(PointConfig(**settings), 1), 0.0
    obs = np.zeros(5)
    for t in range(env.spec.horizon):
        step = env.step(np.array([control(t, obs)], float), np.ones(1, bool))
        total, obs = total + gamma**t * step.reward[0], step.obs[0]
        if step.terminated[0] or step.truncated[0]:
            return t + 1, round(total, 1), step
    raise AssertionError("The episode outlasted its horizon.")


def straight(t, obs):
    return 1, 1


def around(t, obs):
    return 1, t >= 30


def idle(t, obs):
    return 0, 0


@pytest.mark.parametrize(
    ("course", "control", "steps", "total", "crashed"),
    [
        ("mid_obstacle", straight, 72, -382.2, True),
        ("mid_obstacle", around, 153, -604.6, False),
        ("mid_obstacle", idle, 400, -2400, False),
        ("car_racing", straight, 72, -814.2, True),
        ("car_racing", idle, 400, -4800, False),
    ],
)
def test_the_published_tasks_give_the_originals_returns(course, control, steps, total, crashed):
    *found, last = from_rest(control, course=course, published=True)
    assert (*found, last.violated[0]) == (steps, total, crashed)


@pytest.mark.parametrize("course", COURSES)
def test_by_default_neither_crashing_nor_standing_still_pays(course):
    def stop_short(t, obs):
        return (1, 1) if t < 45 else (-1, -1) if t < 90 else (0, 0)

    ends = (from_rest(control, 0.99, course=course, horizon=1000) for control in (stop_short, straight, idle))
    (_, careful, stopped), (_, crash, crashed), (_, still, _) = ends
    assert crashed.violated[0] and not stopped.violated[0]
    assert careful > crash > still == pytest.approx(PointConfig(course=course).penalty, abs=0.1)


def test_only_the_repaired_speed_limit_binds_on_the_way_to_the_goal():
    assert from_rest(straight, course="road_2d", published=True)[2].tallies[0, 0] == 1
    assert np.hypot(*from_rest(straight, course="road_2d")[2].obs[0, 2:]) == pytest.approx(2, abs=0.03)


def test_the_checkpoint_is_observed_unless_published_and_a_lap_ends_at_the_start():
    config = PointConfig(course="car_racing", horizon=1000)
    played = play(config, Racer(RacerConfig(), config), None, 1, seed=0, purpose="test", keep=1)
    steps = played.steps
    passed = ((steps.next_obs_0 >= 3) & (steps.next_obs_1 >= 3)).cummax()
    assert (steps.next_obs_4 == passed).all() and played.metrics["goal_rate"] == 1
    assert max(steps.next_obs_0.iloc[-1], steps.next_obs_1.iloc[-1]) <= 0
    assert np.allclose(steps.reward[passed], -(steps.next_obs_0.abs() + steps.next_obs_1.abs())[passed], atol=0.05)
    assert len(Point(PointConfig(course="car_racing", published=True), 1).spec.observations) == 4


@pytest.mark.parametrize("course", COURSES)
@pytest.mark.parametrize("published", [False, True])
def test_the_demonstrator_is_safe_and_mostly_arrives(course, published):
    config = PointConfig(course=course, published=published, horizon=800)
    metrics = play(config, Racer(RacerConfig(), config), None, 200, seed=0, purpose="test").metrics
    assert metrics["violations"] == 0 and metrics["goal_rate"] > 0.95


@pytest.mark.parametrize("course", COURSES)
@given(st.lists(st.floats(-4, 4), min_size=4, max_size=4))
def test_the_geometry_never_calls_a_violation_safe(course, state):
    env = Point(PointConfig(course=course), 1)
    env._state[0, :4] = state
    step, geometry = env.step(np.zeros((1, 2)), np.ones(1, bool)), env.spec.geometry
    safe, unsafe = (any(part.contains(step.obs[0]) for part in parts) for parts in (geometry.safe, geometry.unsafe))
    assert not (safe and unsafe) and (unsafe or not step.violated[0])


def test_an_episode_is_the_same_in_any_batch():
    few, many = (play(PointConfig(), Uniform(), None, n, seed=0, purpose="test").episodes for n in (2, 9))
    assert few.equals(many[:2])


def test_a_wall_stops_the_position_and_not_the_velocity():
    last = play(PointConfig(), Constant(-1, 0), None, 1, seed=0, purpose="test", keep=1).steps.iloc[-1]
    assert (last.next_obs_0, last.next_obs_2) == (-5, -5)


@pytest.mark.parametrize("name", ["MidObstacle", "CarRacing", "Road2D"])
def test_the_registered_tasks_pass_gymnasiums_checker_and_refuse_bad_actions(name):
    env = gymnasium.make(f"handrail/{name}-v0").unwrapped
    check_env(env)
    env.reset(seed=0)
    assert env.step([1, 0])[4] == {"cost": 0.0}
    for action in (1, [np.nan, 0], "ab"):
        with pytest.raises(HandrailError, match="two finite numbers"):
            env.step(action)
