"""The off-policy agents' policies. They read the plain observation, and work on the box scaled to [-1, 1]."""

import math

import numpy as np
import torch
from scipy.special import betaincinv, ndtr
from torch import Tensor, nn
from torch.distributions import Beta
from torch.nn import functional

from handrail.core.actions import Actions
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import step_normals
from handrail.core.spaces import Observations
from handrail.core.state import Remembering
from handrail.learning.policy import PolicyConfig, StoredPolicy, hidden_layers

_BETA_2_2 = math.log(math.e - 1)  # the output that gives a concentration of 2
_MAX_GRADIENT = 0.01  # of one sample, with respect to its concentrations


def _network(config: PolicyConfig, n_inputs: int, n_outputs: int) -> nn.Sequential:
    layers = nn.Sequential(*hidden_layers(config, n_inputs), nn.Linear((n_inputs, *config.hidden)[-1], n_outputs))
    for layer in layers:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return layers


class BoundedPolicy(StoredPolicy):
    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.dims = len(actions.edges)
        self.warming_up = False  # while true, it acts uniformly at random

    def start(self, n_rows: int) -> Actor:
        @torch.inference_mode()
        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            noise = step_normals(moment.key, moment.t, 2 * self.dims)
            unit = 2 * ndtr(noise[:, : self.dims]) - 1 if self.warming_up else self._act(moment.obs, noise)
            return self.actions.centre + self.actions.half_width * unit

        return Remembering(act)

    def unit(self, action: np.ndarray) -> Tensor:
        return torch.from_numpy((action - self.actions.centre) / self.actions.half_width).float()

    def _act(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """`noise` is [B, 2 * dims] standard normal."""
        raise NotImplementedError


class SquashedPolicy(BoundedPolicy):
    """SAC's: the tanh of a Gaussian."""

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.network = _network(config, len(observations), 2 * self.dims)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Differentiable actions [N, dims] and their log densities [N]."""
        mean, log_spread = self._gaussian(obs)
        noise = torch.randn_like(mean)
        raw = mean + log_spread.exp() * noise
        log_derivative = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # of tanh
        return raw.tanh(), -(0.5 * noise**2 + log_spread + log_derivative + 0.5 * math.log(2 * math.pi)).sum(1)

    def _gaussian(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_spread = self.network(obs).chunk(2, 1)
        return mean, log_spread.clamp(-20, 2)

    def _act(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        mean, log_spread = (x.numpy() for x in self._gaussian(torch.from_numpy(obs)))
        return np.tanh(mean if self.greedy else mean + np.exp(log_spread) * noise[:, : self.dims])


def edit(proposal: Tensor, change: Tensor) -> Tensor:
    """Twice the change, so that the editor can turn any proposal into any action."""
    return (proposal + 2 * change).clamp(-1, 1)


def _limited(gradient: Tensor) -> Tensor:
    return gradient * (_MAX_GRADIENT / gradient.norm(dim=1, keepdim=True).clamp(min=_MAX_GRADIENT))


def _beta(concentrations: Tensor) -> Beta:
    first, second = concentrations.chunk(2, 1)
    return Beta(first, second, validate_args=False)


class BetaActor(nn.Module):
    """An independent Beta distribution on [-1, 1] for each dimension, which starts as Beta(2, 2)."""

    def __init__(self, config: PolicyConfig, n_inputs: int, dims: int) -> None:
        super().__init__()
        self.network = _network(config, n_inputs, 2 * dims)
        *_, weight, bias = self.network.parameters()
        nn.init.zeros_(weight)
        nn.init.constant_(bias, _BETA_2_2)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample [N, dims], and the mean entropy."""
        concentrations = self._concentrations(inputs)
        sampled_from = concentrations.clone()
        if sampled_from.requires_grad:
            sampled_from.register_hook(_limited)
        sample = _beta(sampled_from).rsample()
        entropy = _beta(concentrations).entropy() + math.log(2)
        return 2 * sample - 1, entropy.sum(1).mean()

    def choose(self, inputs: Tensor, noise: np.ndarray | None) -> Tensor:
        """The quantile that standard normal `noise` stands for; without it, the mode."""
        a, b = np.split(self._concentrations(inputs).double().numpy(), 2, 1)
        share = (a - 1 + 1e-9) / (a + b - 2 + 2e-9) if noise is None else betaincinv(a, b, ndtr(noise))
        return torch.from_numpy(2 * share - 1).float()

    def _concentrations(self, inputs: Tensor) -> Tensor:
        return 1 + functional.softplus(self.network(inputs))


class EditedPolicy(BoundedPolicy):
    """SEditor's: one actor proposes, and another edits the proposal."""

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.proposer = BetaActor(config, len(observations), self.dims)
        self.editor = BetaActor(config, len(observations) + self.dims, self.dims)

    def edited(self, obs: Tensor, proposal: Tensor) -> tuple[Tensor, Tensor]:
        """The actions that result, and the editor's entropy."""
        change, entropy = self.editor(torch.cat([obs, proposal], 1))
        return edit(proposal, change), entropy

    def _act(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        seen = torch.from_numpy(obs)
        first, second = (None, None) if self.greedy else np.split(noise, 2, 1)
        proposal = self.proposer.choose(seen, first)
        return edit(proposal, self.editor.choose(torch.cat([seen, proposal], 1), second)).numpy()
