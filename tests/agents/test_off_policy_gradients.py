"""SAC's and SEditor's updates, written out by hand, against their losses as the papers write them, under torch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Beta, Normal

from handrail.agents.neural import Optimiser
from handrail.agents.sac import Sac
from handrail.agents.seditor import Seditor, SeditorConfig
from handrail.agents.spice import SpiceConfig
from handrail.core.errors import Diverged
from handrail.core.rollout import Rollout
from handrail.envs.point.env import Point, PointConfig
from handrail.experiment.train import train
from handrail.learning.determinism import reproducible

LAYERS = [
    {"hidden": (9, 5), "activation": "relu"},
    {"hidden": (7,)},
    {"hidden": (6,), "activation": "gelu"},
    {"hidden": ()},
]
SETTINGS = {"rows": 4, "batch": 24, "entropy_weight": 0.3, "gamma": 0.9, "reward_scale": 0.5}


def learned(kind, config, monkeypatch):
    """An agent whose `grad`s are those of one batch, with the batch and a generator that repeats its draws."""
    env = Point(PointConfig(course="road_2d", speed_limit=0.1, crash_reward=-20), config.rows)
    with reproducible(0), torch.no_grad():
        agent = kind(config, env.spec)
        agent.update(Rollout(env, agent.policy, seed=0, purpose="training").collect(ticks=30), 0)
        for weight in nn.ModuleList([agent.policy, agent.critics]).parameters():
            weight += 0.4 * torch.randn_like(weight)
    steps = {name: column[0] for name, column in agent._sample(1).items()}
    steps["inputs"] = np.hstack([steps["obs"], agent.policy.unit(steps["action"])])
    monkeypatch.setattr(Optimiser, "step", lambda self, spent: None)
    rng = copy.deepcopy(agent._rng)
    agent._learn(steps, 0)
    assert steps["terminated"].any()
    return agent, {name: torch.tensor(column) for name, column in steps.items()}, rng


def lowest(networks, obs, action):
    return torch.minimum(*(network(torch.cat([obs, action], 1))[:, 0] for network in networks))


def assert_descends(module, loss):
    weights = list(module.parameters())
    expected = torch.autograd.grad(loss, weights, retain_graph=True)
    torch.testing.assert_close([weight.grad for weight in weights], list(expected), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("layers", LAYERS)
def test_sacs_gradients_are_those_of_its_losses(layers, monkeypatch):
    agent, steps, rng = learned(Sac, SpiceConfig(**SETTINGS, policy=layers), monkeypatch)
    critics, obs, next_obs = agent.critics, steps["obs"], steps["next_obs"]

    def draw(obs):
        mean, log_spread = agent.policy.network(obs).chunk(2, 1)
        gaussian = Normal(mean, log_spread.clamp(-20, 2).exp())
        raw = mean + gaussian.scale * torch.tensor(rng.standard_normal((2, len(obs)), np.float32).T)
        return raw.tanh(), (gaussian.log_prob(raw) + 2 * raw.double().cosh().log().float()).sum(1)

    action, log_prob = draw(next_obs)
    later = lowest(critics.targets, next_obs, action) - 0.3 * log_prob
    target = steps["reward"] + 0.9 * ~steps["terminated"] * later
    errors = torch.stack([network(steps["inputs"])[:, 0] - target for network in critics.networks])
    assert_descends(critics.networks, errors.square().mean())
    action, log_prob = draw(obs)
    assert_descends(agent.policy, (0.3 * log_prob - lowest(critics.networks, obs, action)).mean())


def limited(gradient):
    return gradient * (0.01 / gradient.norm(dim=1, keepdim=True).clamp(min=0.01))


@pytest.mark.parametrize("layers", LAYERS)
def test_seditors_gradients_are_those_of_its_losses(layers, monkeypatch):
    config = SeditorConfig(**SETTINGS, policy=layers, sequence_steps=3, multiplier=3, cost_gamma=0.8, lam=0.7)
    agent, steps, rng = learned(Seditor, config, monkeypatch)
    critics, policy, obs, next_obs = agent.critics, agent.policy, steps["obs"], steps["next_obs"]

    def beta(actor, inputs):
        shapes = 1 + nn.functional.softplus(actor.network(inputs))
        (d := shapes - 1 / 3).register_hook(limited)
        drawn = torch.tensor(rng.standard_gamma(shapes.detach().numpy().T.copy(), dtype=np.float32).T)
        normal = (((drawn / d) ** (1 / 3) - 1) * (9 * d).sqrt()).detach()
        first, second = (d * (1 + normal / (9 * d).sqrt()) ** 3).chunk(2, 1)
        return 2 * first / (first + second) - 1, Beta(*shapes.chunk(2, 1)).entropy().sum(1)

    def draw(obs):
        proposal, entropy = beta(policy.proposer, obs)
        change, editor_entropy = beta(policy.editor, torch.cat([obs, proposal], 1))
        return proposal, (proposal + 2 * change).clamp(-1, 1), entropy, editor_entropy

    action, errors = draw(next_obs)[1], []
    for signal, gamma in enumerate((0.9, 0.8)):
        twins = slice(2 * signal, 2 * signal + 2)
        later = lowest(critics.targets[twins], next_obs, action).detach()
        target = torch.zeros(len(obs))
        for i in reversed(range(len(obs))):
            onward = later[i] if steps["stops"][i] else 0.3 * later[i] + 0.7 * target[i + config.batch]
            target[i] = steps["reward"][i, signal] + gamma * ~steps["terminated"][i] * onward
        errors += [network(steps["inputs"])[:, 0] - target for network in critics.networks[twins]]
    assert_descends(critics.networks, torch.stack(errors).square().mean())

    proposal, action, entropy, editor_entropy = draw(obs)
    value, safety = (lowest(twins, obs, action) for twins in (critics.networks[:2], critics.networks[2:]))
    lost = (lowest(critics.networks[:2], obs, proposal) - value).relu()
    assert lost.any() and not lost.all() and (action.abs() == 1).any()
    assert_descends(policy.proposer, -(value + 0.3 * entropy).mean())
    assert_descends(policy.editor, -((3 * safety - lost) / 4 + 0.3 * editor_entropy).mean())


def test_target_critics_follow_at_their_rate():
    config, env = SpiceConfig(rows=1, warm_up_steps=0, target_rate=0.25), Point(PointConfig(), 1)
    agent = Sac(config, env.spec)
    before = copy.deepcopy(agent.critics.targets.state_dict())
    agent.update(Rollout(env, agent.policy, seed=0, purpose="training").collect(ticks=1), 0)
    expected = {name: before[name].lerp(now, 0.25) for name, now in agent.critics.networks.state_dict().items()}
    torch.testing.assert_close(agent.critics.targets.state_dict(), expected)
    assert not torch.equal(expected["1.0.weight"], before["1.0.weight"])


@pytest.mark.parametrize("rate", ["critic_learning_rate", "entropy_learning_rate"])
@pytest.mark.parametrize("kind", [SpiceConfig, SeditorConfig])
def test_an_overflow_is_reported_as_divergence(kind, rate):
    config = kind(steps=800, warm_up_steps=0, entropy_weight=1e38 if "entropy" in rate else 1, **{rate: 1e30})
    with pytest.raises(Diverged):
        train(PointConfig(), config, None, 0)
