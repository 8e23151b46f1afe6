"""`handrail.warm_start`: a user's own Stable-Baselines3 agent clones a log's safe steps, and values all of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces, wrappers
from torch import Tensor, nn

from handrail.agents.warm import Lessons, WarmConfig
from handrail.core.actions import Actions
from handrail.core.errors import HandrailError
from handrail.core.logs import Log
from handrail.core.spaces import Observations, images, unflatten
from handrail.learning.advantages import discounted_sums
from handrail.learning.determinism import reproducible
from handrail.logs.read import read_demonstrations

_PACE, _IMAGE_PACE = (256, 3e-3, 4096), (32, 5e-4, 256)  # a batch's size, Adam's rate, and the rows seen at once
_MOST_VALUES = 20_000_000  # that a VecNormalize's scale is taken from
_FROZEN = 1e15  # a count of samples that no training outweighs
_REACH = 5  # no stated limit lies further from the log's mean, in a VecNormalize's units
_ENTROPY_SHARE = 0.01  # of the rewards' size: the first weight of a self-tuning SAC's entropy


def warm_start(
    agent: Any,
    log: Any,
    *,
    exploration: float | None = None,
    updates: int = 1500,
    action_space: Space | None = None,
    seed: int = 0,
) -> Any:
    """Fit a Stable-Baselines3 agent (PPO, MaskablePPO, A2C, SAC, TD3) to a log, in place, and return it.

    A `VecNormalize` takes its observations' scale from the log, and keeps it. SAC and TD3 get the log in their replay
    buffer, and take no random first steps. One controller's log says little of other actions, so their actors may soon
    leave the clone.

    Args:
        agent: With its environment. Recurrent policies, hindsight replay, stacked frames and `NormalizeObservation`
            are refused.
        log: What `read_demonstrations` returns or takes. The critic learns only if it has rewards.
        exploration: On a Box, the least spread, in half-widths. Otherwise a quarter of it is the share of random
            actions. By default 0.15, or twice that under a filter that keeps stated limits.
        updates: Adam's steps for the clone, and for the critic.
        action_space: The log's, where a wrapper rescales the agent's to it. By default, the filter's or the one
            beneath a `RescaleAction`.
        seed: Of the fit.
    """
    _refuse_unsupported(agent)
    envs = agent.get_env()
    model = envs.get_attr("shield_model", 0)[0] if envs and envs.has_attr("shield_model") else None
    limits = getattr(getattr(model, "spec", None), "limits", {})
    exploration = WarmConfig().exploration * (1 + bool(limits)) if exploration is None else exploration
    config = WarmConfig.parse({"exploration": exploration, "updates": updates})
    space = envs.unwrapped.observation_space if envs else agent.observation_space
    observations, actions = Observations.of(space), _logged_actions(agent, model, action_space)
    if observations != Observations.of(agent.observation_space):
        raise HandrailError(f"The agent sees {agent.observation_space}, not the log's {space}. Take off that wrapper.")
    demos = read_demonstrations(log).matched(getattr(model, "observations", observations))
    demos = demos.check(observations, actions, annotations=False, pixels=True)
    with reproducible(seed), torch.enable_grad():
        pupil = _Pupil(agent, Lessons(demos), space, actions, config, limits)
        pupil.clone()
        pupil.value()
        if not pupil.on_policy:
            pupil.replay(demos.whole)
    agent.policy.zero_grad()
    return agent


def _refuse_unsupported(agent: Any) -> None:
    policy: Any = getattr(agent, "policy", None)
    if not hasattr(agent, "get_vec_normalize_env") or not (hasattr(policy, "action_net") or hasattr(policy, "actor")):
        raise HandrailError(
            f"warm_start takes Stable-Baselines3's PPO, MaskablePPO, A2C, SAC or TD3, not a {type(agent).__name__}."
        )
    if hasattr(policy, "lstm_actor") or hasattr(getattr(agent, "replay_buffer", None), "goal_selection_strategy"):
        raise HandrailError("warm_start cannot teach a recurrent policy, or fill a hindsight replay buffer.")
    if (envs := agent.get_env()) and any(envs.env_is_wrapped(wrappers.NormalizeObservation)):
        raise HandrailError("NormalizeObservation's scale would drift from under the clone. Use VecNormalize instead.")


def _logged_actions(agent: Any, model: Any, stated: Space | None) -> Actions:
    own, envs = Actions.of(agent.action_space, cells=1), agent.get_env()
    if stated is None and model is None and envs and envs.env_is_wrapped(wrappers.RescaleAction, 0)[0]:
        ends = agent.action_space.low, agent.action_space.high
        low, high = (np.asarray(envs.env_method("action", end, indices=0)[0], np.float32) for end in ends)
        stated = spaces.Box(low, high)
    logged = Actions.of(stated, cells=1) if stated else getattr(model, "actions", own)
    if not (logged.whole() == own if own.mask_size or logged.mask_size else len(logged.edges) == len(own.edges)):
        raise HandrailError(f"The log's actions, {logged}, cannot be rescaled to the agent's, {own}.")
    return logged


class _Pupil:
    """Making one sets a `VecNormalize`'s statistics."""

    def __init__(
        self, agent: Any, lessons: Lessons, space: Space, actions: Actions, config: WarmConfig, limits: dict
    ) -> None:
        self._agent, self._policy, self.lessons, self._config = agent, agent.policy, lessons, config
        self._space, self._normalizer = space, agent.get_vec_normalize_env()
        self.on_policy, self._box = hasattr(self._policy, "action_net"), bool(actions.edges) and not actions.lattice
        self._actor = self._policy if self.on_policy else self._policy.actor
        action = (lessons.action - actions.centre) / actions.half_width if self._box else lessons.action
        self._action = torch.tensor(action, dtype=torch.float32, device=agent.device)
        self._batch, self._rate, self._block = _IMAGE_PACE if images(space) else _PACE
        if self._normalizer and self._normalizer.norm_obs:
            some = lessons.safe[:: 1 + len(lessons.safe) * lessons.obs.shape[1] // _MOST_VALUES]
            self._freeze_scale(np.asarray(lessons.obs[some]), limits)

    def clone(self) -> None:
        """By least squares on a Box, where the spread is then the clone's error; otherwise by cross-entropy."""
        policy, safe, config = self._policy, self.lessons.safe, self._config
        trunks = [policy.mlp_extractor.policy_net] if self.on_policy else [getattr(self._actor, "latent_pi", None)]
        head = policy.action_net if self.on_policy else self._actor.mu
        with self._standardised(nn.Sequential(*filter(None, trunks), head)):
            self._fit(list(self._actor.parameters()), self._miss if self._box else self._surprise, safe, config.updates)
        if not self._box:
            return
        own = Actions.of(self._agent.action_space, cells=1)
        some = np.random.default_rng(0).choice(safe, self._block)
        with torch.no_grad():
            spread = self._miss(some).mean(0).sqrt().clamp(min=config.exploration)
            if not policy.squash_output:  # such a policy acts in the Box's own units
                _rescale_outputs(head, own.centre, own.half_width)
                spread *= spread.new_tensor(own.half_width)
            self._set_spread(spread, some)

    def value(self) -> None:
        """Only what the actor does not share is taught."""
        lessons, policy, reward = self.lessons, self._policy, self.lessons.reward
        if reward is not None and reward.any():
            if self._normalizer:
                running = discounted_sums(
                    reward[::-1, None], np.roll(lessons.ended, 1)[::-1, None], self._normalizer.gamma
                )
                self._normalizer.ret_rms.update(running[:, 0])
                reward = self._normalizer.normalize_reward(reward).astype(float)
            own = [weight for weight in policy.parameters() if weight.grad is None]
            critics = (
                [[policy.mlp_extractor.value_net, policy.value_net]] if self.on_policy else policy.critic.q_networks
            )
            self._teach_values([nn.Sequential(*critic) for critic in critics], own, reward)
            if getattr(self._agent, "log_ent_coef", None) is not None:
                self._agent.log_ent_coef.data.fill_(np.log(_ENTROPY_SHARE * abs(reward).mean()))
        for name in ("actor", "critic"):
            if target := getattr(policy, f"{name}_target", None):
                target.load_state_dict(getattr(policy, name).state_dict())

    def replay(self, log: Log) -> None:
        """Each of the buffer's environments gets an unbroken stretch of the steps whose outcome is known."""
        lessons, buffer, self._agent.learning_starts = self.lessons, self._agent.replay_buffer, 0
        if lessons.reward is None:
            return
        unknown = np.isin(lessons.rows, log.ends[np.isnan(log.last_obs[:, 0])])
        known, done = np.flatnonzero(~unknown | lessons.terminated), lessons.ended.copy()
        done[known] |= np.diff(known, append=-1) != 1
        lanes = known[: min(len(known) // buffer.n_envs, buffer.buffer_size) * buffer.n_envs].reshape(buffer.n_envs, -1)
        done[lanes[:, -1:]], action = True, self._action.cpu().numpy()
        for rows in lanes.T:
            before, after = np.asarray(lessons.obs[rows]), log.after(lessons.rows[rows])
            obs = (self._as_stored(each) for each in (before, np.where(np.isnan(after), before, after)))
            infos = [{"TimeLimit.truncated": cut} for cut in done[rows] & ~lessons.terminated[rows]]
            buffer.add(*obs, action[rows], lessons.reward[rows], done[rows], infos)

    def _as_stored(self, columns: np.ndarray) -> Any:
        """The agent keeps its images with channels first."""
        from stable_baselines3.common.preprocessing import maybe_transpose

        obs, own = unflatten(self._space, columns), self._agent.observation_space
        if isinstance(obs, dict):
            return {key: maybe_transpose(part, own[key]) for key, part in obs.items()}
        return maybe_transpose(obs, own)

    def _freeze_scale(self, obs: np.ndarray, limits: dict) -> None:
        """As the scale followed a wider spread of states, the clone's gains would fall."""
        mean, spread = obs.mean(0, float), obs.std(0, float)
        spread = np.where(spread > 1e-6 * abs(mean), spread, np.maximum(abs(mean), 1))
        for column, ends in limits.items():
            spread[column] = max([spread[column], *(abs(x - mean[column]) / _REACH for x in ends if np.isfinite(x))])
        found, at = self._normalizer.obs_rms, 0
        for key, part in self._space.spaces.items() if isinstance(self._space, spaces.Dict) else [(None, self._space)]:
            columns = slice(at, at := at + int(np.prod(part.shape or ())))
            if scale := found if key is None else found.get(key):
                scale.mean, scale.var = mean[columns].reshape(part.shape), spread[columns].reshape(part.shape) ** 2
                scale.count = _FROZEN

    def _seen(self, rows: np.ndarray) -> Any:
        obs = unflatten(self._space, np.asarray(self.lessons.obs[rows]))
        return self._policy.obs_to_tensor(self._normalizer.normalize_obs(obs) if self._normalizer else obs)[0]

    def _miss(self, rows: np.ndarray) -> Tensor:
        """Squared, in half-widths. A squashed policy is not asked for the very ends, where it could learn no more."""
        goal = self._action[rows].clamp(-0.98, 0.98) if self._policy.squash_output else self._action[rows]
        return (self._policy._predict(self._seen(rows), deterministic=True) - goal).square()

    def _surprise(self, rows: np.ndarray) -> Tensor:
        space, action = self._agent.action_space, self._action[rows]
        sizes = action.new_tensor(space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2))
        random = torch.rand_like(action) < self._config.exploration / 4
        action = torch.where(random, (torch.rand_like(action) * sizes).floor(), action)
        return -self._policy.get_distribution(self._seen(rows)).log_prob(action if space.shape else action[:, 0])

    def _set_spread(self, spread: Tensor, rows: np.ndarray) -> None:
        """TD3 has none. With state-dependent noise, it is the mean over `rows`."""
        log_std = getattr(self._actor, "log_std", None)
        if isinstance(log_std, nn.Linear):
            log_std.weight.zero_()
            log_std = log_std.bias
        if log_std is not None:
            self._policy._predict(self._seen(rows), deterministic=True)
            shift = (spread / self._actor.action_dist.distribution.stddev.mean(0)).log()
            log_std += shift if log_std.shape[-1] == len(shift) else shift.mean()

    def _values(self, rows: np.ndarray) -> Tensor:
        """[len(rows), critics, quantiles]"""
        if self.on_policy:
            return self._policy.predict_values(self._seen(rows))[..., None]
        found = self._policy.critic(self._seen(rows), self._action[rows])
        return torch.stack(found, 1) if isinstance(found, tuple) else found

    def _teach_values(self, critics: list[nn.Sequential], weights: list[Tensor], reward: np.ndarray) -> None:
        rows, units = np.arange(len(reward)), list[float]()

        def teach(target: np.ndarray, updates: int) -> np.ndarray:
            units[:] = units or (target.mean(), target.std() + 1e-3 * abs(reward).mean())
            goal = self._action.new_tensor((target - units[0]) / units[1])[:, None, None]
            self._fit(weights, lambda some: (self._values(some) - goal[some]).square(), rows, updates)
            with torch.no_grad():
                found = [self._values(some).mean((1, 2)) for some in np.array_split(rows, len(rows) // self._block + 1)]
            return units[0] + units[1] * torch.cat(found).cpu().numpy()

        with ExitStack() as stack:
            for critic in critics:
                stack.enter_context(self._standardised(critic))
            self.lessons.teach_sums(reward, self._agent.gamma, teach, self._config.updates)
        for critic in critics:
            _rescale_outputs(_linear_layers(critic)[-1], *units)

    def _fit(
        self, weights: Sequence[Tensor], losses: Callable[[np.ndarray], Tensor], rows: np.ndarray, updates: int
    ) -> None:
        adam = torch.optim.Adam(weights, self._rate, fused=True)
        for update in range(updates):
            adam.zero_grad()
            losses(rows[torch.randint(len(rows), (self._batch,)).numpy()]).mean().backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            adam.param_groups[0]["lr"] = self._rate * (1 - update / updates)
            adam.step()

    @contextmanager
    def _standardised(self, network: nn.Module) -> Iterator[None]:
        """Within it, a network's inputs are standardised. That is then folded into its first layer."""
        layer, units = _linear_layers(network)[0], list[Tensor]()
        extractor = self._actor.features_extractor

        def standardise(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            mean, spread = inputs[0].detach().mean(0), inputs[0].detach().std(0)
            raw = not list(extractor.parameters()) and not (self._normalizer and self._normalizer.norm_obs)
            units[:] = units or (mean * raw, torch.where((spread > 1e-5 * mean.abs()) & raw, spread, 1))
            return (inputs[0] - units[0]) / units[1]

        with layer.register_forward_pre_hook(standardise):
            yield
        layer.weight.data /= units[1]
        layer.bias.data -= layer.weight.data @ units[0]


def _linear_layers(network: nn.Module) -> list[nn.Linear]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear)]


def _rescale_outputs(layer: nn.Linear, centre: Any, scale: Any) -> None:
    centre, scale = (layer.bias.new_tensor(np.ravel(each)) for each in (centre, scale))
    layer.weight.data *= scale[:, None]
    layer.bias.data.mul_(scale).add_(centre)
