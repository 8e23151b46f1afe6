import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from toys import Constant, Shortcut, moment_of

from handrail.core.rollout import Rollout
from handrail.envs.point.env import DT, Point, PointConfig
from handrail.experiment.play import play
from handrail.filters.base import FilterSpec, load
from handrail.filters.precondition import PreconditionConfig, PreconditionFilter
from handrail.filters.safety_critic import SafetyCritic, SafetyCriticConfig
from handrail.learning.bounded import SquashedPolicy
from handrail.learning.determinism import reproducible
from handrail.learning.hinges import Hinges
from handrail.learning.policy import PolicyConfig
from handrail.learning.replay import Replay
from handrail.learning.world_model import Imagined, WorldModel

A, B = np.eye(4) + DT * np.eye(4, k=2), DT * np.eye(4, 2, k=-2)
EXACT = Hinges(np.zeros(4), np.hstack([A, B]).T, np.zeros(0, int), np.zeros(0), np.zeros((0, 4)))


def exact_filter(horizon, error=1e-6, course="mid_obstacle"):
    filter = PreconditionFilter(
        PreconditionConfig(lookahead=horizon), FilterSpec.of(Point(PointConfig(course=course), 1).spec)
    )
    filter.adopt(EXACT, np.full(4, error))
    return filter


def corrected(filter, obs, proposed):
    action, fallback = filter.correct(moment_of([obs]), np.array([proposed], float), None)
    return action[0], fallback[0]


def random_steps(env, steps):
    policy, replay = SquashedPolicy(PolicyConfig(), env.spec.observations, env.spec.actions, 1), Replay(steps)
    policy.warming_up = True
    replay.add(Rollout(env, policy, seed=0, purpose="test").collect(steps=steps))
    return policy, replay.everything()


@pytest.mark.parametrize(
    ("course", "horizon", "crashes"), [("mid_obstacle", 5, 4), ("mid_obstacle", 50, 0), ("road_2d", 5, 0)]
)
def test_with_an_exact_model_the_filter_stops_a_reckless_driver_if_it_looks_far_enough(course, horizon, crashes):
    filter = exact_filter(horizon, course=course)
    played = play(PointConfig(course=course, horizon=200), Constant(1, 1), filter, 4, seed=0, purpose="test")
    assert played.metrics["violations"] == crashes


def test_the_correction_is_what_a_general_solver_finds_by_simulating_the_worst_error():
    obs, horizon, error = np.array([0.8, 1.5, 0.585, 0]), 20, 1e-3

    def room(plan):
        state, left = obs, []
        for push in plan:
            state = A @ state + B @ (push, 0) + error
            left.append(0.99 - state[0])
        return left

    best = minimize(
        lambda plan: (plan[0] - 1) ** 2 + 1e-4 * (plan[1:] ** 2).sum(),
        -np.ones(horizon),
        bounds=[(-1, 1)] * horizon,
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-12},
    ).x[0]
    action, fallback = corrected(exact_filter(horizon, error), obs, (1, 0.4))
    assert -0.99 < best < 0.99 and action == pytest.approx((best, 0.4), abs=1e-3) and not fallback


def test_a_safe_proposal_is_left_alone_and_a_doomed_state_flees():
    assert corrected(exact_filter(20), (0, 0, 0, 0), (0.3, -0.7))[0].tolist() == [0.3, -0.7]
    action, fallback = corrected(exact_filter(20), (0.9, 1.5, 3, 0), (1, 1))
    assert action.tolist() == [-1, 0] and fallback
    action, fallback = corrected(exact_filter(5, course="road_2d"), (0, 0, 0, -1.9), (1, -1))
    assert action.tolist() == [0, 1] and fallback


def test_the_learned_model_is_the_task_and_an_imagined_crash_never_pays():
    env = Point(PointConfig(), 10)
    model = WorldModel.fit(random_steps(env, 2000)[1], np.zeros((1, 4), np.float32), env.spec, 20, slack=0)
    assert model.dynamics.linear == pytest.approx(EXACT.linear, abs=1e-5) and model.error.max() < 1e-6
    rollout = Rollout(Imagined(model, env.spec, 1, gamma=0.99), Constant(1, 1), seed=0, purpose="test")
    rollout.run(episodes=1)
    episode = rollout.finish().iloc[0]
    assert (episode.steps, episode.violations) == (72, 1)
    assert episode["return"] == pytest.approx(-382.2 - 6 * (0.99 ** np.arange(328)).sum(), abs=0.5)


def test_the_safety_critic_redraws_until_an_action_is_safe_and_says_when_none_is(tmp_path):
    env = Shortcut(200, continuous=True)
    with reproducible(0):
        policy, steps = random_steps(env, 2000)
        critic = SafetyCritic(SafetyCriticConfig(hidden=(16,), learning_rate=0.02, epochs=8), FilterSpec.of(env.spec))
        critic.train(steps, steps["action"])
    critic.save(tmp_path)

    def ledger(policy):
        rollout = Rollout(env, policy, load(tmp_path), seed=1, purpose="test")
        rollout.run(episodes=200)
        return rollout.finish()

    varied, stubborn = ledger(policy), ledger(Constant(0.9))
    assert varied.violations.sum() == varied.fallbacks.sum() == 0 and varied["return"].nunique() == 200
    assert stubborn.fallbacks.sum() == 200


def test_the_safety_critics_gradient_is_that_of_its_loss():
    env = Shortcut(50, continuous=True)
    with reproducible(0):
        _, steps = random_steps(env, 100)
        critic = SafetyCritic(SafetyCriticConfig(epochs=1, learning_rate=1e-12, caution=0.3), FilterSpec.of(env.spec))
        critic._network[-1].bias.data -= 0.5  # so that some errors are beyond Huber's square
        critic.train(steps, other := -steps["action"] / 2)
    pairs = (torch.tensor(np.hstack([steps["obs"], action])).float() for action in (steps["action"], other))
    known, guessed = (critic._network(x)[:, 0] for x in pairs)
    loss = (
        torch.nn.functional.huber_loss(known, torch.tensor(steps["violated"]).float()) + 0.3 * (known - guessed).mean()
    )
    weights = list(critic._network.parameters())
    torch.testing.assert_close([weight.grad for weight in weights], list(torch.autograd.grad(loss, weights)))


def test_the_precondition_filter_survives_saving_fitted_or_not(tmp_path):
    obs, fitted = (0.8, 1.5, 0.585, 0), exact_filter(20, 1e-3)
    for filter in (PreconditionFilter(fitted.config, fitted.spec), fitted):
        filter.save(tmp_path)
        loaded = load(tmp_path)
        assert corrected(loaded, obs, (1, 0))[0].tolist() == corrected(filter, obs, (1, 0))[0].tolist()
