import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Beta, Normal, TanhTransform, TransformedDistribution, kl_divergence
from toys import Corridor, moment_of

from handrail.core.actions import Actions
from handrail.core.drivers import Uniform
from handrail.core.rollout import Rollout
from handrail.core.spaces import Observations
from handrail.learning.backprop import Chain
from handrail.learning.bounded import EditedPolicy, SquashedPolicy, edit
from handrail.learning.critics import Temperature
from handrail.learning.determinism import reproducible
from handrail.learning.draws import BetaDraw, SquashedDraw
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
    policy, obs = made(SquashedPolicy), np.ones((50, 1), np.float32)
    draw = SquashedDraw(Chain(policy.network), obs, np.random.default_rng(0))
    mean, log_spread = policy.network(torch.from_numpy(obs)).detach().chunk(2, 1)
    twin = TransformedDistribution(Normal(mean, log_spread.exp()), TanhTransform())
    assert draw.log_prob == pytest.approx(twin.log_prob(torch.from_numpy(draw.point))[:, 0].numpy(), abs=1e-2)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.floats(-8, 300), st.floats(-8, 300))
def test_beta_draws_have_the_entropy_and_the_mean_of_torch_and_nearly_the_means_gradient(first, second):
    layer, inputs = torch.nn.Linear(1, 2), np.zeros((20_000, 1), np.float32)
    layer.bias.data[:] = torch.tensor([first, second])
    twin = Beta(*(1 + torch.nn.functional.softplus(layer.bias.double())))
    (2 * twin.mean + 0 * layer.weight.sum()).backward()
    expected, draw = layer.bias.grad.clone(), BetaDraw(Chain(layer), inputs, np.random.default_rng(0))
    draw.backward(np.full_like(inputs, 1 / len(inputs)), temperature=0)
    assert draw.entropy == pytest.approx(twin.entropy().item() + np.log(2), abs=1e-4)
    assert draw.point.mean() == pytest.approx(2 * twin.mean.item() - 1, abs=0.01)
    assert layer.bias.grad.tolist() == pytest.approx(expected.tolist(), rel=0.06)


@pytest.mark.parametrize("noise_spans", [(1,), (1, 4, 16)])
@pytest.mark.parametrize("kind", [SquashedPolicy, EditedPolicy])
def test_the_rollout_draws_what_training_samples(kind, noise_spans):
    policy, obs, rng = made(kind), np.ones((4000, 1), np.float32), np.random.default_rng(0)
    policy.noise_spans = noise_spans
    if kind is SquashedPolicy:
        sampled = SquashedDraw(Chain(policy.network), obs, rng).point
    else:
        proposal = BetaDraw(Chain(policy.proposer.network), obs, rng).point
        sampled = edit(proposal, BetaDraw(Chain(policy.editor.network), np.hstack([obs, proposal]), rng).point)
    acted = policy.unit(drawn(policy))
    assert abs(acted.mean() - sampled.mean()) < 0.05 and abs(acted.std() - sampled.std()) < 0.05


@pytest.mark.parametrize(("noise_spans", "shared"), [((1,), [0, 0]), ((1, 4, 16, 64), [0.75, 0.5])])
def test_lasting_noise_is_shared_by_steps_that_are_near(noise_spans, shared):
    policy, moment = made(SquashedPolicy), moment_of(np.zeros((4000, 1)))
    policy.noise_spans = noise_spans
    raw = [np.arctanh(policy.start(4000)(moment._replace(t=moment.t + t), None)[:, 0] / 2 - 2) for t in (0, 3, 4)]
    assert np.corrcoef(raw)[0, 1:] == pytest.approx(shared, abs=0.05)


@pytest.mark.parametrize(("entropy", "factor"), [(-1, np.exp(0.1)), (1, np.exp(-0.1))])
def test_a_temperature_rises_under_the_target_entropy_and_falls_over_it(entropy, factor):
    temperature = Temperature(2.0, target=0.0, learning_rate=0.1)
    temperature.update(entropy)
    assert temperature.value == pytest.approx(2 * factor, rel=1e-4)


def test_replayed_runs_follow_one_episode_until_they_stop_also_after_the_ring_wraps():
    rollout, replay = Rollout(Corridor(3), Uniform(), seed=0, purpose="test"), Replay(50)
    for _ in range(5):
        replay.add(rollout.collect(steps=21))
    steps = replay.sample(np.random.default_rng(0), 2, 100, length=4, rows=3)
    going_on = ~steps["stops"][:, :-100]
    assert len(replay) == 50 and 0.7 < going_on.mean() < 0.95 and steps["stops"][:, -100:].all()
    assert (steps["next_obs"][:, :-100] == steps["obs"][:, 100:])[going_on].all()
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


def test_hinges_find_a_kink_where_few_inputs_lie():
    rng = np.random.default_rng(0)
    inputs = np.concatenate([rng.uniform(0, 1, 3900), rng.uniform(1, 5, 100)])[:, None]
    assert Hinges.fit(inputs, abs(inputs - 3))(np.array([[1.5], [3], [4.5]]))[:, 0] == pytest.approx(
        [1.5, 0, 1.5], abs=0.15
    )
