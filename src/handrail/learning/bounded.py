"""The off-policy agents' policies. They read the plain observation, and work on the box scaled to [-1, 1]."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv, ndtr
from torch import nn

from handrail.core.actions import Actions
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import step_normals
from handrail.core.spaces import Observations
from handrail.core.state import Remembering
from handrail.learning.backprop import Chain
from handrail.learning.draws import LOG_SPREADS, concentrations
from handrail.learning.policy import PolicyConfig, StoredPolicy, hidden_layers

_BETA_2_2 = math.log(math.e - 1)  # the output that gives a concentration of 2
Choose = Callable[[np.ndarray, np.ndarray], np.ndarray]  # points, from observations and [B, 2 * dims] normal noise


def perceptron(config: PolicyConfig, n_inputs: int, n_outputs: int) -> nn.Sequential:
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
        self.noise_spans: tuple[int, ...] = (1,)  # its noise is a sum of draws that last so long. It is not stored

    def start(self, n_rows: int) -> Actor:
        choose = self._chooser()

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            n = len(self.noise_spans)
            turns = (moment.t // steps * n + i for i, steps in enumerate(self.noise_spans))
            noise = np.sum([step_normals(moment.key, turn, 2 * self.dims) for turn in turns], 0) / math.sqrt(n)
            unit = 2 * ndtr(noise[:, : self.dims]) - 1 if self.warming_up else choose(moment.obs, noise)
            return self.actions.centre + self.actions.half_width * unit

        return Remembering(act)

    def unit(self, action: np.ndarray) -> np.ndarray:
        return ((action - self.actions.centre) / self.actions.half_width).astype(np.float32)

    def _chooser(self) -> Choose:
        raise NotImplementedError


class SquashedPolicy(BoundedPolicy):
    """SAC's: the tanh of a Gaussian."""

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.network = perceptron(config, len(observations), 2 * self.dims)

    def _chooser(self) -> Choose:
        network, dims = Chain(self.network), self.dims

        def choose(obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
            outputs = network(obs)
            offset = 0 if self.greedy else np.exp(outputs[:, dims:].clip(*LOG_SPREADS)) * noise[:, :dims]
            return np.tanh(outputs[:, :dims] + offset)

        return choose


def edit(proposal: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Twice the change, so that the editor can turn any proposal into any action."""
    return np.minimum(np.maximum(proposal + 2 * change, -1), 1)


class BetaActor(nn.Module):
    """An independent Beta distribution on [-1, 1] for each dimension, which starts as Beta(2, 2)."""

    def __init__(self, config: PolicyConfig, n_inputs: int, dims: int) -> None:
        super().__init__()
        self.network = perceptron(config, n_inputs, 2 * dims)
        *_, weight, bias = self.network.parameters()
        nn.init.zeros_(weight)
        nn.init.constant_(bias, _BETA_2_2)


class EditedPolicy(BoundedPolicy):
    """SEditor's: one actor proposes, and another edits the proposal."""

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.proposer = BetaActor(config, len(observations), self.dims)
        self.editor = BetaActor(config, len(observations) + self.dims, self.dims)

    def _chooser(self) -> Choose:
        proposer, editor, dims = Chain(self.proposer.network), Chain(self.editor.network), self.dims

        def point(outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
            """The mode, or the quantile that the noise stands for."""
            a, b = concentrations(outputs).astype(float)
            share = (a - 1 + 1e-9) / (a + b - 2 + 2e-9) if self.greedy else betaincinv(a, b, ndtr(noise.T))
            return (2 * share.T - 1).astype(np.float32)

        def choose(obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
            proposal = point(proposer(obs), noise[:, :dims])
            return edit(proposal, point(editor(np.concatenate([obs, proposal], 1)), noise[:, dims:]))

        return choose
