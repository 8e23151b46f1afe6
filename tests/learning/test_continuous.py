import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence
from toys import Corridor, moment_of

from handrail.core.actions import Actions
from handrail.core.drivers import Uniform
from handrail.core.rollout import Rollout
from handrail.core.spaces import Observations
from handrail.learning.bounded import EditedPolicy, SquashedPolicy
from handrail.learning.critics import Temperatures, TwinCritics
from handrail.learning.determinism import reproducible
from handrail.learning.gaussian import GaussianPolicy
from handrail.learning.hinges import Hinges
from handrail.learning.policy import PolicyConfig
from handrail.learning.replay import Replay

SPACES = Observations((0,), (0,)), Actions(2, 0, ((2, 4, 6),))  # actions from 2 to 6


def made(kind):
    with reproducible(0):
        return kind(PolicyConfig(hidden=(8,)), *SPACES, 10)


def drawn(policy, count=4000):
    return policy.start(count)(moment_of(np.ones((count, 1))), np.ones((count, 2), bool))


def test_the_gaussians_terms_are_those_of_torch_and_its_draws_follow_them():
    policy, old, new = made(GaussianPolicy), torch.tensor([[0.3, -1.0]]), torch.tensor([[-0.2, 0.4]])
    everything = torch.ones(1, 2, dtype=bool)
    before, after = (Normal(x[:, 0], x[:, 1].exp()) for x in (old, new))
    log_prob, entropy, leak = policy.terms(old, everything.numpy(), np.array([[5.0]]))
    assert torch.allclose(log_prob, before.log_prob(torch.tensor(0.5))) and torch.allclose(entropy, before.entropy())
    assert leak == 0
    assert policy.divergence(old, new, everything) == pytest.approx(kl_divergence(before, after).item())
    assert (drawn(policy).mean(), drawn(policy).std()) == pytest.approx((4, 2), abs=0.1)


@pytest.mark.parametrize(("mean", "pull"), [(-0.5, 0), (-3, 0), (0.5, 0.5), (3, 1)])
def test_the_leak_pulls_a_blocked_mean_towards_the_mask_even_from_beyond_the_box(mean, pull):
    outputs = torch.tensor([[mean, 0.0]], requires_grad=True)
    made(GaussianPolicy).terms(outputs, np.array([[True, False]]), np.zeros((1, 1)))[2].backward()
    assert outputs.grad[0].tolist() == pytest.approx([pull, 0], abs=1e-5)


def test_the_squashed_density_is_that_of_torch():
    policy, obs = made(SquashedPolicy), torch.ones(50, 1)
    with reproducible(0):
        action, log_prob = policy.sample(obs)
    mean, log_spread = policy.network(obs).chunk(2, 1)
    twin = TransformedDistribution(Normal(mean, log_spread.exp()), TanhTransform())
    assert torch.allclose(log_prob, twin.log_prob(action)[:, 0], atol=1e-2)


@pytest.mark.parametrize("kind", [SquashedPolicy, EditedPolicy])
def test_the_rollout_draws_what_training_samples(kind):
    policy, obs = made(kind), torch.ones(4000, 1)
    with reproducible(0), torch.no_grad():
        sampled = policy.sample(obs)[0] if kind is SquashedPolicy else policy.edited(obs, policy.proposer(obs)[0])[0]
    acted = policy.unit(drawn(policy))
    assert abs(acted.mean() - sampled.mean()) < 0.05 and abs(acted.std() - sampled.std()) < 0.05


def test_target_critics_follow_at_their_rate():
    critics, x = TwinCritics(PolicyConfig(hidden=()), 2, n_signals=2), torch.ones(3, 1)
    before = critics(x, x).detach()
    critics.biases[0].data += 1
    critics.follow(0.25)
    assert before.shape == (2, 2, 3) and torch.allclose(critics(x, x, target=True), before + 0.25)


def test_a_temperature_rises_under_the_target_entropy_and_falls_over_it():
    temperatures = Temperatures(2, 1.0, target=0.0, learning_rate=0.1)
    temperatures.update(torch.tensor(-1.0), torch.tensor(1.0))
    assert temperatures.values[0] > 1 > temperatures.values[1]


def test_replayed_runs_follow_one_episode_until_they_stop_also_after_the_ring_wraps():
    rollout, replay = Rollout(Corridor(3), Uniform(), seed=0, purpose="test"), Replay(50)
    for _ in range(5):
        replay.add(rollout.collect(steps=21))
    with reproducible(0):
        steps = replay.sample(200, length=4, rows=3)
    going_on = ~steps["stops"][:-1]
    assert len(replay) == 50 and 0.7 < going_on.mean() < 0.95
    assert (steps["next_obs"][:-1] == steps["obs"][1:])[going_on].all()
    assert steps["stops"][steps["t"] == 9].all()


def test_hinges_recover_an_affine_map_exactly_and_a_kink_with_few_terms():
    inputs = np.random.default_rng(0).uniform(-1, 1, (4000, 3))
    matrix = np.array([[1, 0.02, 0], [0, 1, 0.5]])
    affine = Hinges.fit(inputs, inputs @ matrix.T + 3)
    assert len(affine.knots) == 0 and np.allclose(affine.linear.T, matrix) and np.allclose(affine.intercept, 3)

    kinked = Hinges.fit(inputs, abs(inputs[:, :1]) + inputs[:, 1:2])
    assert set(kinked.columns) == {0} and kinked(np.array([[-0.5, 0.2, 0.9]])) == pytest.approx(0.7, abs=0.01)
    right = kinked.active(np.array([[0.5, 0, 0]]))[0]
    assert kinked.piece(right)[0] == pytest.approx(np.array([[1, 1, 0]]), abs=0.02)
    assert kinked.departure(right, 0, -1, 1) == pytest.approx(2, abs=0.05)
