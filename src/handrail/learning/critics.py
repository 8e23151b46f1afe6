"""Action-value networks for the off-policy agents, and their entropy temperature."""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from handrail.core.state import Stateful
from handrail.learning.policy import ACTIVATIONS, PolicyConfig


class TwinCritics(nn.Module):
    """Two networks for each of `n_signals`, all run as one batched product, with slowly following copies."""

    def __init__(self, config: PolicyConfig, n_inputs: int, n_signals: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise((n_inputs, *config.hidden, 1)):
            limit = math.sqrt(6 / (before + after))  # Xavier's
            self.weights.append(torch.empty(2 * n_signals, before, after).uniform_(-limit, limit))
            self.biases.append(torch.zeros(2 * n_signals, 1, after))
        self._activation = ACTIVATIONS[config.activation]().forward
        self._own = list(self.parameters())
        self.targets = [weight.requires_grad_(False) for weight in copy.deepcopy(self._own)]

    def forward(self, obs: Tensor, action: Tensor, *, target: bool = False) -> Tensor:
        """[signals, 2, N]."""
        values = self.targets if target else self._own
        depth = len(values) // 2
        x = torch.cat([obs, action], 1).expand(len(values[0]), -1, -1)
        for layer in range(depth):
            x = torch.baddbmm(values[depth + layer], self._activation(x) if layer else x, values[layer])
        return x.view(-1, 2, len(obs))

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        for target, weight in zip(self.targets, self._own, strict=True):
            target.lerp_(weight, rate)


class Temperatures(Stateful):
    """The weights of some entropy bonuses. Each rises while its entropy is under `target`, and falls while over."""

    stateful = ("_logs", "_adam", "values")

    def __init__(self, count: int, initial: float, target: float, learning_rate: float) -> None:
        self._logs, self._target = torch.full((count,), math.log(initial)), target
        self._adam = torch.optim.Adam([self._logs], lr=learning_rate, fused=True)
        self.values = [initial] * count

    def update(self, *entropies: Tensor) -> None:
        self._logs.grad = torch.stack(entropies).detach() - self._target
        self._adam.step()
        self.values = self._logs.exp().tolist()
