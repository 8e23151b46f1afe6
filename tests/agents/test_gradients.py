"""The updates written out by hand, against torch's automatic differentiation and its Adam."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from handrail.agents.neural import NeuralConfig, Optimiser
from handrail.agents.ppo import LagrangianConfig, Ppo, policy_loss
from handrail.core.rollout import Rollout
from handrail.envs.point.env import Point, PointConfig
from handrail.learning.determinism import reproducible
from handrail.learning.terms import gaussian_terms, masked_terms


def slow_terms(policy, outputs, allowed, proposed):
    if proposed.ndim == 1:
        return masked_terms(outputs, allowed, proposed)
    actions = policy.actions
    centre, half = torch.tensor(actions.centre), torch.tensor(actions.half_width)
    likeliest = centre + half * outputs.detach().chunk(2, 1)[0].clamp(-1, 1)
    nearest = torch.tensor(actions.project(likeliest.numpy(), allowed.numpy())[0])
    return gaussian_terms(outputs, (proposed - centre) / half, (likeliest - nearest) / half)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "layers",
    [
        {"hidden": (9, 5)},
        {"hidden": (7,), "activation": "relu", "shared": True},
        {"hidden": (8, 6), "activation": "gelu", "layer_norm": True, "shared": True},
        {"hidden": ()},
    ],
)
def test_ppos_gradient_is_that_of_its_loss(layers, continuous, monkeypatch):
    settings = {"rows": 4, "epochs": 1, "policy": layers, "entropy_weight": 0.3, "blocked_weight": 0.7, "multiplier": 2}
    config, env, rng = LagrangianConfig.parse(settings), Point(PointConfig(), 4), np.random.default_rng(0)
    with reproducible(0):
        agent = Ppo(config, replace(env.spec, continuous=continuous))
        policy, estimator = agent.policy, agent._estimator
        batch = Rollout(env, policy, seed=0, purpose="training").collect(ticks=30)
        allowed = rng.random(batch.allowed.shape) < 0.5
        if not continuous:
            np.put_along_axis(allowed, batch.proposed[..., None], True, 2)
        steps = estimator.prepare(replace(batch, allowed=allowed, violated=rng.random(batch.live.shape) < 0.2))
        weights = list(nn.ModuleList([policy, estimator.critics]).parameters())
        with torch.no_grad():  # as if some epochs had passed, so that ratios are clipped on both sides
            for weight in weights:
                weight += 0.2 * torch.randn_like(weight)
        monkeypatch.setattr(estimator, "prepare", lambda batch: steps)
        monkeypatch.setattr(agent._optimiser, "step", lambda spent: None)
        statistics = agent.update(batch, spent=0.5)

    inputs, allowed, proposed, old, advantage, target, cost_advantage, cost_target = map(torch.from_numpy, steps[:8])
    outputs, value = policy(inputs)
    log_prob, entropy, leak = terms = slow_terms(policy, outputs, allowed, proposed)
    ratio, advantage = (log_prob - old).exp(), advantage - 2 * cost_advantage
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
    loss = policy_loss(terms, old, advantage, clip=0.2, bonus=0.15, blocked_weight=0.7)
    errors = (value - target) ** 2 + (estimator._cost_critic(inputs)[:, 0] - cost_target) ** 2
    expected = torch.autograd.grad(loss + 0.5 * errors.mean(), weights)
    assert (ratio > 1.2).any() and (ratio < 0.8).any() and leak.any()
    assert (statistics["entropy"], statistics["leak"]) == pytest.approx(
        (entropy.mean().item(), leak.mean().item()), 1e-4
    )
    for weight, gradient in zip(weights, expected, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=2e-5, rtol=1e-4)


def test_the_optimiser_steps_as_torchs_adam_does_with_each_group_clipped_apart():
    with reproducible(0):
        ours, x = nn.ModuleList([nn.Linear(3, 5), nn.Linear(3, 1)]), torch.randn(20, 3)
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser(
        ours, NeuralConfig(type="", steps=1, learning_rate=0.1), ours[1], critic_rate=0.02, critic_decay=0.3
    )
    groups = [{"params": theirs[0].parameters(), "lr": 0.05}, {"params": theirs[1].parameters(), "weight_decay": 0.6}]
    adam = torch.optim.Adam(groups, lr=0.02, eps=1e-5)
    for _ in range(30):
        optimiser.descend(sum(layer(x).square().mean() for layer in ours), spent=0.5)
        adam.zero_grad()
        sum(layer(x).square().mean() for layer in theirs).backward()
        for layer in theirs:
            nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
