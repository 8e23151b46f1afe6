"""The encoder's arithmetic. It is written once, for NumPy's arrays, torch's tensors and an exported graph's values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Layer = tuple[Any, Any]  # weights [inputs, outputs], and biases
Relu = Callable[[Any], Any]
EMBEDDING = 64


def relu_in_place(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, np.float32(0), out=values)


class Stem(NamedTuple):
    """Reads some of the columns. Each layer merges as many neighbours as it has inputs for, and the last merges all."""

    columns: np.ndarray  # in an order that makes neighbours adjacent
    centre: np.ndarray
    gain: np.ndarray
    layers: list[Layer]

    def standardised(self, obs: Any) -> Any:
        return (obs.take(self.columns, 1) - self.centre) * self.gain

    def __call__(self, values: Any, relu: Relu = relu_in_place) -> Any:
        for at, (weights, biases) in enumerate(self.layers):
            values = (relu(values) if at else values).reshape(-1, len(weights)) @ weights + biases
        return values


def through(layers: Sequence[Layer], values: Any, relu: Relu = relu_in_place) -> Any:
    for weights, biases in layers:
        values = relu(values @ weights + biases)
    return values


class Encoder(NamedTuple):
    """Its columns are the `passed` ones as they are, then the controller's action, then what else foretells those."""

    passed: np.ndarray
    stems: list[Stem]
    hidden: list[Layer]  # the first reads the embeddings of this observation and of a few before it, latest first
    output: Layer  # of the last hidden layer
    shortcut: np.ndarray  # from the embeddings to the output
    reach: np.ndarray  # the most that each output can be, on either side

    @property
    def history(self) -> int:
        """How many numbers the embeddings that it reads have."""
        return len(self.shortcut)

    @property
    def frames(self) -> int:
        return self.history // EMBEDDING

    @property
    def width(self) -> int:
        """Of its own columns."""
        return len(self.reach)

    @property
    def limits(self) -> dict[int, tuple[float, float]]:
        return {}

    def name(self, output: int) -> str:
        return f"the encoder's output {output}"

    def embed(self, obs: Any, relu: Relu = relu_in_place) -> Any:
        """[B, EMBEDDING]"""
        return sum(stem(stem.standardised(obs), relu) for stem in self.stems)

    def latent(self, history: Any, relu: Relu = relu_in_place) -> Any:
        weights, biases = self.output
        values = through(self.hidden, history, relu) @ weights + history @ self.shortcut + biases
        return values.clip(-self.reach, self.reach)

    def columns(self, obs: Any, history: np.ndarray) -> np.ndarray:
        return np.hstack([obs[:, self.passed], self.latent(history)], dtype=np.float32)
