"""Action-value networks for the off-policy agents, and their entropy temperature."""

import copy
import math
from functools import cached_property

import numpy as np
from torch import nn

from handrail.core.state import Stateful
from handrail.learning.adam import Adam
from handrail.learning.backprop import Chain
from handrail.learning.bounded import perceptron
from handrail.learning.policy import PolicyConfig

_MAX_LOG = 100.0  # of a temperature: beyond float32, so that it is found to diverge, yet within a float


class TwinCritics(nn.Module):
    """Two networks for each of `n_signals`, with slowly following copies. They read an observation and an action.

    Give `networks` to an `Optimiser` before any other use.
    """

    def __init__(self, config: PolicyConfig, n_inputs: int, n_signals: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(perceptron(config, n_inputs, 1) for _ in range(2 * n_signals))
        self.targets = copy.deepcopy(self.networks)
        self.target_weights = nn.utils.parameters_to_vector(self.targets.parameters()).detach()
        nn.utils.vector_to_parameters(self.target_weights, self.targets.parameters())

    @cached_property
    def _twins(self) -> list[list[tuple[Chain, Chain]]]:
        """By whether they are the targets, and by signal."""
        sets = ([Chain(network) for network in networks] for networks in (self.networks, self.targets))
        return [list(zip(chains[::2], chains[1::2], strict=True)) for chains in sets]

    def lowest(self, inputs: np.ndarray, signal: int = 0, *, target: bool = False) -> np.ndarray:
        """[N]: the lower of a signal's two values."""
        first, second = self._twins[target][signal]
        return np.minimum(first(inputs), second(inputs))[:, 0]

    def lowest_and_slope(self, inputs: np.ndarray, signal: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """With the gradient of each value with respect to its inputs. A row goes back through one twin only."""
        twins = self._twins[False][signal]
        traces = [twin.trace(inputs) for twin in twins]
        first, second = (trace[-1][:, 0] for trace in traces)
        slope, is_first = np.empty_like(inputs), first <= second
        for twin, trace, rows in zip(twins, traces, (is_first.nonzero()[0], (~is_first).nonzero()[0]), strict=True):
            slope[rows] = twin.through([x.take(rows, 0) for x in trace], np.ones((len(rows), 1), np.float32))
        return np.minimum(first, second), slope

    def regress(self, inputs: np.ndarray, *targets: np.ndarray) -> float:
        """Set the `grad`s for the networks' mean squared error from each signal's targets [N], and return it."""
        weight, loss = 0.5 / len(targets), 0.0
        for twins, target in zip(self._twins[False], targets, strict=True):
            for twin in twins:
                error = twin.regress(inputs, target, weight)[0]
                loss += float(error.dot(error))
        return weight * loss / len(inputs)


class Temperature(Stateful):
    """The weight of an entropy bonus. It rises while the entropy is under `target`, and falls while over."""

    stateful = ("_adam", "_adam.values")

    def __init__(self, initial: float, target: float, learning_rate: float) -> None:
        self._adam, self._target, self._rate = Adam(np.log([initial], dtype=np.float32)), target, learning_rate

    @property
    def value(self) -> float:
        return math.exp(min(self._adam.values.item(), _MAX_LOG))

    def update(self, entropy: float) -> None:
        self._adam.grad[0] = entropy - self._target
        self._adam.step(self._rate)
