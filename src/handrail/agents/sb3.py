"""Stable-Baselines3's PPO and SAC. Our rollout collects the steps, and its own buffers and `train` learn from them.

They know nothing of masks, so a filter is part of their environment: it replaces a blocked action, and they learn
from what they proposed. Only training needs the `sb3` extra.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from scipy.special import ndtr
from torch import nn

from handrail.agents.base import Agent, AgentConfig, step_bytes
from handrail.agents.neural import ACTOR_RATES, DISCOUNTS
from handrail.core.actions import Actions
from handrail.core.config import Config, Share
from handrail.core.protocols import Actor, Moment, TaskSpec
from handrail.core.seeding import sample_allowed, step_normals
from handrail.core.sizes import Hidden, Repeats, StepCount
from handrail.core.spaces import Observations
from handrail.core.state import Names, Remembering
from handrail.core.trajectories import Trajectories
from handrail.learning.features import FeatureConfig, Features
from handrail.learning.policy import ACTIVATIONS, PolicyConfig, StoredPolicy, check_finite, hidden_layers


class Sb3Config(AgentConfig):
    """Every setting below, here and in the subclasses, has Stable-Baselines3's name and default.

    `rows` is its `n_envs`. Observations are not scaled.
    """

    net_arch: Hidden
    activation_fn: Literal["tanh", "relu", "gelu"]
    learning_rate: PositiveFloat = 3e-4
    gamma: Share = 0.99

    def unmet(self, spec: TaskSpec) -> str | None:
        return None if find_spec("stable_baselines3") else 'Stable-Baselines3 (pip install "handrail[sb3]")'


class Sb3PpoConfig(Sb3Config):
    type: str = "sb3_ppo"
    steps: StepCount | None = 102_400
    update_every: int = Field(2048, ge=2)  # its n_steps
    net_arch: Hidden = (64, 64)
    activation_fn: Literal["tanh", "relu", "gelu"] = "tanh"
    batch_size: int = Field(64, ge=2)
    n_epochs: Repeats = 10
    gae_lambda: Share = 0.95
    clip_range: PositiveFloat = 0.2
    clip_range_vf: PositiveFloat | None = None
    normalize_advantage: bool = True
    ent_coef: NonNegativeFloat = 0.0
    vf_coef: NonNegativeFloat = 0.5
    max_grad_norm: PositiveFloat = 0.5
    target_kl: PositiveFloat | None = None


class Sb3SacConfig(Sb3Config):
    type: str = "sb3_sac"
    steps: StepCount | None = 25_000
    update_every: PositiveInt = 1  # its train_freq
    net_arch: Hidden = (256, 256)
    activation_fn: Literal["tanh", "relu", "gelu"] = "relu"
    batch_size: PositiveInt = 256
    buffer_size: PositiveInt = 1_000_000
    learning_starts: NonNegativeInt = 100
    gradient_steps: Repeats = 1
    tau: Share = 0.005
    ent_coef: Literal["auto"] | NonNegativeFloat = "auto"
    target_entropy: Literal["auto"] | float = "auto"

    def unmet(self, spec: TaskSpec) -> str | None:
        if spec.continuous:
            return super().unmet(spec)
        return "continuous actions: a Box, with env.continuous not false. sb3_ppo also takes discrete ones"

    @property
    def capacity(self) -> int:
        """No more than the budget fills, since a checkpoint holds the whole buffer."""
        return min(self.buffer_size, (self.steps or self.buffer_size) + self.rows)

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        return super().memory(spec) | {
            "buffer_size or batch_size": (self.capacity + self.batch_size) * step_bytes(spec)
        }


class ActorConfig(Config):
    layers: PolicyConfig
    distribution: Literal["categorical", "gaussian", "squashed"]


class Sb3Policy(StoredPolicy):
    """The actor's layers, which an agent shares with its model. Noise comes from the episode's key, as for ours."""

    Settings = ActorConfig

    def __init__(self, config: ActorConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self.features, self.warming_up = Features(FeatureConfig(), observations, horizon, 1), False
        self.n_inputs = self.features.n_numbers + self.features.n_flags
        width, dims = (self.n_inputs, *config.layers.hidden)[-1], len(actions.edges)
        self.trunk = hidden_layers(config.layers, self.n_inputs)
        self.head = nn.Linear(width, actions.n if config.distribution == "categorical" else dims)
        self.log_spread: Any = None
        if config.distribution != "categorical":
            squashed = config.distribution == "squashed"
            self.log_spread = nn.Linear(width, dims) if squashed else nn.Parameter(torch.zeros(dims))

    def inputs(self, obs: np.ndarray) -> np.ndarray:
        """For [T, B, D]. Categories are one-hot, as Stable-Baselines3 has them."""
        column, unused = obs.reshape(-1, 1, obs.shape[-1]), np.zeros((obs[..., 0].size, 1), np.int64)
        return self.features.advance(column, unused, unused).reshape(*obs.shape[:2], -1)

    def start(self, n_rows: int) -> Actor:
        @torch.inference_mode()
        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            hidden = self.trunk(torch.from_numpy(self.inputs(moment.obs[None])[0]))
            outputs = self.head(hidden).numpy()
            if self.config.distribution == "categorical":
                anything = np.ones_like(allowed)
                return outputs.argmax(1) if self.greedy else sample_allowed(outputs, anything, moment.key, moment.t)
            noise = step_normals(moment.key, moment.t, outputs.shape[1]) * (not self.greedy)
            if self.config.distribution == "gaussian":
                return outputs + self.log_spread.exp().numpy() * noise
            unit = np.tanh(outputs + self.log_spread(hidden).clamp(-20, 2).exp().numpy() * noise)
            unit = 2 * ndtr(noise) - 1 if self.warming_up else unit
            return self.actions.centre + self.actions.half_width * unit

        return Remembering(act)


class _Spaces(gymnasium.Env):
    """A model reads its spaces from an environment. This one is never stepped."""

    def __init__(self, n_inputs: int, spec: TaskSpec) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (n_inputs,))
        box = spec.actions.box.astype(np.float32) if spec.continuous else None
        self.action_space = spaces.Discrete(spec.actions.n) if box is None else spaces.Box(box[0], box[1])


class _Sb3(Agent):
    stateful: Names = ("model.policy", "model.num_timesteps", "model._n_updates")
    search_space: ClassVar = {"gamma": DISCOUNTS, "learning_rate": ACTOR_RATES, "batch_size": {"choices": [64, 256]}}
    policy: Sb3Policy

    def __init__(self, config: Sb3Config, spec: TaskSpec, algorithm: str, distribution: Any, **options: Any) -> None:
        import stable_baselines3 as sb3
        from stable_baselines3.common.logger import Logger
        from stable_baselines3.common.vec_env import DummyVecEnv

        layers = PolicyConfig(hidden=config.net_arch, activation=config.activation_fn)
        actor = ActorConfig(layers=layers, distribution=distribution)
        self.policy = Sb3Policy(actor, spec.observations, spec.actions, spec.horizon)
        env = DummyVecEnv([lambda: _Spaces(self.policy.n_inputs, spec)] * config.rows)
        network = {"net_arch": list(config.net_arch), "activation_fn": ACTIVATIONS[config.activation_fn]}
        options = config.model_dump(exclude={*AgentConfig.model_fields, *network}) | options
        self.model = getattr(sb3, algorithm)("MlpPolicy", env, policy_kwargs=network, device="cpu", **options)
        self.model.set_logger(Logger(None, []))

    def _train(self, *arguments: int) -> dict[str, float]:
        try:
            with _numpy_seeded_by_torch():
                self.model.train(*arguments)
        except ValueError as error:  # how torch's distributions refuse what is not finite
            if "invalid values" not in str(error):
                raise
            check_finite(np.nan)
        check_finite(sum(weight.sum().item() for weight in self.policy.parameters()))
        return {name.removeprefix("train/"): float(value) for name, value in self.model.logger.name_to_value.items()}


@contextmanager
def _numpy_seeded_by_torch() -> Iterator[None]:
    """Stable-Baselines3 draws minibatches from NumPy's global generator, which no checkpoint holds."""
    before = np.random.get_state()
    np.random.seed(int(torch.randint(2**31, ())))
    try:
        yield
    finally:
        np.random.set_state(before)


def _whole_ticks(batch: Trajectories) -> int:
    """Its buffers take every row at once, and rows fall idle only as the budget ends."""
    return int(batch.live.all(1).cumprod().sum())


class Sb3Ppo(_Sb3):
    Settings = Sb3PpoConfig
    stateful = ("model.policy.optimizer",)

    def __init__(self, config: Sb3PpoConfig, spec: TaskSpec) -> None:
        distribution = "gaussian" if spec.continuous else "categorical"
        super().__init__(config, spec, "PPO", distribution, n_steps=config.update_every)
        network = self.model.policy
        self.policy.trunk, self.policy.head = network.mlp_extractor.policy_net, network.action_net
        self.policy.log_spread = network.log_std if spec.continuous else None

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        model, buffer, n = self.model, self.model.rollout_buffer, _whole_ticks(batch)
        if n < 2:
            return {}
        obs, next_obs = self.policy.inputs(batch.obs), self.policy.inputs(batch.next_obs)
        seen, following, proposed = (torch.from_numpy(x).flatten(0, 1).float() for x in (obs, next_obs, batch.proposed))
        with torch.no_grad():
            found = *model.policy.evaluate_actions(seen, proposed)[:2], model.policy.predict_values(following)
        value, log_prob, next_value = (x.view(batch.live.shape) for x in found)
        reward = batch.reward + model.gamma * next_value.numpy() * (batch.ended & ~batch.terminated)
        buffer.buffer_size = n
        buffer.reset()
        for t in range(n):
            buffer.add(obs[t], batch.proposed[t], reward[t], batch.t[t] == 0, value[t], log_prob[t])
        buffer.compute_returns_and_advantage(next_value[n - 1], batch.ended[n - 1])
        return self._train()


class Sb3Sac(_Sb3):
    Settings = Sb3SacConfig
    stateful = (
        "policy.warming_up",
        *(f"model.{name}" for name in ("actor.optimizer", "critic.optimizer", "ent_coef_optimizer", "log_ent_coef")),
        *(f"model.replay_buffer.{name}" for name in ("observations", "next_observations", "actions", "rewards")),
        *(f"model.replay_buffer.{name}" for name in ("dones", "pos", "full")),
    )

    def __init__(self, config: Sb3SacConfig, spec: TaskSpec) -> None:
        super().__init__(config, spec, "SAC", "squashed", buffer_size=config.capacity)
        policy, actor = self.policy, self.model.actor
        policy.trunk, policy.head, policy.log_spread = actor.latent_pi, actor.mu, actor.log_std
        policy.warming_up = config.learning_starts > 0

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        model, obs, next_obs = self.model, self.policy.inputs(batch.obs), self.policy.inputs(batch.next_obs)
        for t in range(_whole_ticks(batch)):
            action = model.policy.scale_action(batch.proposed[t])
            infos: list[dict] = [{}] * model.n_envs
            model.replay_buffer.add(obs[t], next_obs[t], action, batch.reward[t], batch.terminated[t], infos)
            model.num_timesteps += model.n_envs
        self.policy.warming_up = model.num_timesteps < model.learning_starts
        return (
            self._train(model.gradient_steps, model.batch_size) if model.num_timesteps > model.learning_starts else {}
        )
