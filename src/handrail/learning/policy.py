"""A neural policy over discrete actions, with its critic."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from handrail.core.actions import Actions
from handrail.core.config import Config
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import Diverged
from handrail.core.files import load_model, save_model
from handrail.core.protocols import Actor, Moment
from handrail.core.registry import Registry
from handrail.core.seeding import sample_allowed
from handrail.core.sizes import Hidden, Repeats
from handrail.core.spaces import Observations
from handrail.core.state import Remembering
from handrail.learning.backprop import Chain
from handrail.learning.determinism import reproducible
from handrail.learning.features import FeatureConfig, Features
from handrail.learning.normalizer import Normalizer
from handrail.learning.terms import Terms, fast_masked_terms

FORMAT_VERSION = 2
# Each of these classes has a file name of its own. Any other is stored in OTHER_POLICY, which names it.
POLICIES = Registry(
    "policy",
    "handrail.learning.policy:StoredPolicy",
    {
        "policy.safetensors": "handrail.learning.policy:NeuralPolicy",
        "gaussian_policy.safetensors": "handrail.learning.gaussian:GaussianPolicy",
        "squashed_policy.safetensors": "handrail.learning.bounded:SquashedPolicy",
        "edited_policy.safetensors": "handrail.learning.bounded:EditedPolicy",
    },
)
OTHER_POLICY = "agent_policy.safetensors"
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU}


class PolicyConfig(FeatureConfig):
    hidden: Hidden = (64, 64)  # the layers' widths
    activation: Literal["tanh", "relu", "gelu"] = "tanh"
    layer_norm: bool = False
    shared: bool = False  # whether the critic reads the actor's hidden layers
    # On a Box, a Gaussian keeps each draw of its noise for this many steps. On a heavy body, fresh draws cancel out.
    noise_steps: Repeats = 1


def hidden_layers(config: PolicyConfig, n_inputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, width in zip((n_inputs, *config.hidden), config.hidden, strict=False):
        layers += [nn.Linear(before, width), ACTIVATIONS[config.activation]()]
        layers += [nn.LayerNorm(width)] if config.layer_norm else []
    return nn.Sequential(*layers)


class StoredPolicy(nn.Module):
    """A policy that can be saved: the constructor's arguments, and its parameters and buffers.

    A subclass's `start(n_rows)` returns `Remembering(act, *memory)`, with whatever `act(moment, allowed)` changes in
    place. Training sets `greedy` at its end. Loading imports the subclass's module.
    """

    Settings: ClassVar[type[Config]] = PolicyConfig

    def __init__(self, config: Any, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__()
        self.config, self.observations, self.actions, self.horizon = config, observations, actions, horizon
        self.greedy = False

    def start(self, n_rows: int) -> Actor:
        raise NotImplementedError

    def save(self, folder: str | Path) -> None:
        arrays = {name: weight.numpy() for name, weight in self.state_dict().items()}
        description = {
            "config": self.config.model_dump(mode="json"),
            "observations": asdict(self.observations),
            "actions": asdict(self.actions),
            "horizon": self.horizon,
            "greedy": self.greedy,
        }
        if (file := POLICIES.name_of(type(self))) not in POLICIES.built_in:
            file, description["type"] = OTHER_POLICY, file
        save_model(Path(folder) / file, FORMAT_VERSION, arrays, description)

    @staticmethod
    def load(folder: str | Path) -> "StoredPolicy":
        """Whichever kind the folder holds."""
        files = [Path(folder) / name for name in (*POLICIES.built_in, OTHER_POLICY)]
        file = next(filter(Path.exists, files), files[0])
        arrays, saved = load_model(file, FORMAT_VERSION)
        kind = POLICIES[saved.get("type", file.name)]
        spaces = Observations(**saved["observations"]), Actions(**saved["actions"])
        with reproducible(0):  # leaves the caller's random state alone
            policy = kind(kind.Settings.parse(saved["config"]), *spaces, saved["horizon"])
        policy.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        policy.greedy = saved["greedy"]
        return policy

    def predict(self, logs: Demonstrations) -> np.ndarray:
        """The greedy action at each logged step, given the steps before it, as the environment takes it."""
        logs.check(self.observations, self.actions)
        policy = copy.copy(self)
        policy.greedy = True
        act, allowed, chosen = policy.start(1), np.ones((1, self.actions.n), bool), []
        for obs, t, last in zip(logs.obs, logs.step, logs.before(self.actions.index(logs.action)), strict=True):
            moment = Moment(obs[None], t[None], last[None], np.ones(1, bool), np.zeros(1, np.uint64))
            chosen.append(act(moment, allowed)[0])
        found = np.array(chosen)
        if found.ndim == 1:
            return self.actions.value(found)
        return self.actions.nearest(found.clip(self.actions.bounds[0].min(0), self.actions.bounds[1].max(0)))


class NeuralPolicy(StoredPolicy):
    """Samples among the allowed actions or, if `greedy`, takes the likeliest of them."""

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        features = self.features(1)
        n_inputs = features.n_numbers + features.n_flags
        width = (n_inputs, *config.hidden)[-1]
        self.normalizer = Normalizer(n_inputs, features.n_numbers)
        self.trunk = hidden_layers(config, n_inputs)
        self.critic_trunk = None if config.shared else hidden_layers(config, n_inputs)
        self.actor, self.critic = self._head(width), nn.Linear(width, 1)
        with torch.no_grad():  # start from a uniform policy
            self.actor.weight *= 0.01
            self.actor.bias.zero_()

    def features(self, n_rows: int) -> Features:
        return Features(self.config, self.observations, self.horizon, n_rows)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [N, A] and values [N] from standardised features."""
        hidden = self.trunk(inputs)
        value = self.critic(hidden if self.critic_trunk is None else self.critic_trunk(inputs))
        return self.actor(hidden), value[:, 0]

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.actor(self.trunk(inputs))

    def sharpen(self, share: float) -> None:
        """Multiply its spread. A softmax's temperature stands for a variance."""
        for weight in self.actor.parameters():
            weight.detach().div_(share**2)

    @property
    def value_network(self) -> nn.Module:
        """The critic's own layers."""
        return self.critic if self.critic_trunk is None else nn.Sequential(self.critic_trunk, self.critic)

    def terms_and_gradients(
        self, outputs: np.ndarray, allowed: np.ndarray, proposed: np.ndarray, corrected: np.ndarray | None = None
    ) -> Terms:
        return fast_masked_terms(outputs, allowed, proposed)

    def terms(
        self, outputs: Tensor, allowed: np.ndarray, proposed: np.ndarray, corrected: np.ndarray | None = None
    ) -> Tensor:
        """The log probabilities, entropies and leaks [3, N], in a form that torch can differentiate once."""
        fixed = outputs.detach()
        terms, gradients = map(torch.from_numpy, self.terms_and_gradients(fixed.numpy(), allowed, proposed, corrected))
        return terms + (gradients * (outputs - fixed)).sum(2)

    def divergence(self, old: Tensor, new: Tensor, allowed: Tensor) -> Tensor:
        """The mean KL divergence between the distributions of two sets of outputs."""
        before, after = (logits.masked_fill(~allowed, -1e9).log_softmax(1) for logits in (old, new))
        return (before.exp() * (before - after)).sum(1).mean()

    def drift(self, inputs: np.ndarray, allowed: np.ndarray) -> Callable[[], float]:
        """A function that tells how far the policy has since diverged on these steps."""
        outputs = Chain(self.trunk, self.actor)
        old, mask = torch.from_numpy(outputs(inputs)), torch.from_numpy(allowed)
        return lambda: float(self.divergence(old, torch.from_numpy(outputs(inputs)), mask))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return Chain(self.trunk, self.actor)(self.normalizer.standardise(features))

    def start(self, n_rows: int) -> Actor:
        features, outputs, normalizer = self.features(n_rows), Chain(self.trunk, self.actor), self.normalizer

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            seen = features.advance(moment.obs[None], moment.t[None], moment.last_action[None])[0]
            return self._choose(outputs(normalizer.standardise(seen)), allowed, moment)

        return Remembering(act, features)

    def _head(self, width: int) -> nn.Linear:
        return nn.Linear(width, self.actions.n)

    def _choose(self, outputs: np.ndarray, allowed: np.ndarray, moment: Moment) -> np.ndarray:
        if self.greedy:
            return np.where(allowed, outputs, -np.inf).argmax(1)
        return sample_allowed(outputs, allowed, moment.key, moment.t)

    def _likeliest(self, outputs: np.ndarray) -> np.ndarray:
        return self.actions.value(outputs.argmax(1))

    def predict(self, logs: Demonstrations) -> np.ndarray:
        """The likeliest action at each logged step, given the steps before it, as the environment takes it."""
        logs = logs.check(self.observations, self.actions)
        last_action = logs.before(self.actions.index(logs.action))
        features = self.features(1).advance(logs.obs[:, None], logs.step[:, None], last_action[:, None])
        return self._likeliest(self.logits(features[:, 0]))


def check_finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise Diverged("The agent's training diverged. Lower its learning_rate.")
    return loss
