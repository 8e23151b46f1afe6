"""Constrained Policy Optimization (Achiam et al. 2017), and its projection-based variant (Yang et al. 2020)."""

from math import sqrt
from typing import ClassVar, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from handrail.agents.base import Agent
from handrail.agents.estimates import CostConfig, Estimator, OnPolicyConfig, Samples
from handrail.agents.neural import CRITIC_RATES, DISCOUNTS, Optimiser, quiet_overflow
from handrail.agents.warm import WARM_SPACE
from handrail.core.config import OpenShare
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Repeats
from handrail.core.state import Names
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import NeuralPolicy
from handrail.learning.trust_region import Product, conjugate_gradients, cpo_step, pcpo_step


class CpoConfig(OnPolicyConfig, CostConfig):
    """`epochs`, `minibatch_steps` and the learning rates are the critics': the actor takes one step a batch."""

    type: str = "cpo"
    epochs: Repeats = 10
    minibatch_steps: PositiveInt = 128
    target_kl: PositiveFloat = 0.01  # the trust region, for each dimension of a Box action; `anneal` shrinks it
    damping: NonNegativeFloat = 0.1  # added to the Fisher matrix's diagonal
    solver_iterations: Repeats = 15  # of conjugate gradients
    fisher_steps: PositiveInt | None = 2048  # sampled to estimate the Fisher matrix; null takes the whole batch
    backtracks: Repeats = 20  # of the line search, at most
    shrink: OpenShare = 0.8  # of the step, at each backtrack
    # The cost's gradient is that of a mean over steps, so the excess of an episode is divided by its length
    excess_per_step: bool = True

    @model_validator(mode="after")
    def _own_critic(self) -> Self:
        if self.policy.shared:
            raise ValueError("A shared critic would move the actor out of its trust region: unset policy.shared.")
        return self

    def step(self, g: Tensor, b: Tensor, c: float, solve: Product, delta: float) -> Tensor:
        return cpo_step(g, b, c, solve, delta)


class PcpoConfig(CpoConfig):
    type: str = "pcpo"
    projection: Literal["kl", "l2"] = "kl"  # the metric in which a step is projected onto the constraint

    def step(self, g: Tensor, b: Tensor, c: float, solve: Product, delta: float) -> Tensor:
        return pcpo_step(g, b, c, solve, delta, euclidean=self.projection == "l2")


class Cpo(Agent):
    Settings = CpoConfig
    stateful: Names = ("_estimator", "_optimiser")
    constrained = True
    search_space: ClassVar = {
        "gamma": DISCOUNTS,
        "cost_gamma": DISCOUNTS,
        "critic_learning_rate": CRITIC_RATES,
        "target_kl": {"low": 0.005, "high": 0.05, "log": True},
    }
    warm_space = WARM_SPACE
    policy: NeuralPolicy

    def __init__(self, config: CpoConfig, spec: TaskSpec) -> None:
        self._config, self._estimator = config, Estimator(config, spec)
        self.policy, critics = self._estimator.policy, self._estimator.critics
        self._weights = [*self.policy.trunk.parameters(), *self.policy.actor.parameters()]
        self._optimiser = Optimiser(critics, config, critics, config.critic_learning_rate, config.critic_decay)
        self._dims = len(spec.actions.edges) if spec.continuous else 1

    def warm_start(self, log: Demonstrations, *, guarded: bool = False) -> None:
        """The trust region sets its pace."""
        self._estimator.warm_start(log, guarded=guarded)

    @quiet_overflow
    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, estimator = self._config, self._estimator
        steps = estimator.prepare(batch)
        # Until an episode has finished the cost is unknown, and the step may only keep it from rising.
        excess = (estimator.excess or 0.0) / (estimator.episode_samples if config.excess_per_step else 1)
        statistics = self._improve(steps, excess, spent, config.leak_weight(batch))
        critic, cost_critic = estimator.critic(), estimator.cost_critic()
        for _ in range(config.epochs):
            for some in steps.minibatches(config.minibatch_steps):
                assert some.cost_target is not None
                error, _ = critic.regress(some.inputs, some.target, 1.0)
                cost_critic.regress(some.inputs, some.cost_target, 1.0)
                self._optimiser.step(spent)
        return statistics | {"value_loss": float((error**2).mean())}

    def _improve(self, steps: Samples, excess: float, spent: float, leak_weight: float) -> dict[str, float]:
        config, policy = self._config, self.policy
        columns = steps.inputs, steps.allowed, steps.log_prob, steps.advantage, steps.cost_advantage
        inputs, allowed, old_log_prob, advantage, cost_advantage = map(torch.from_numpy, columns)

        def surrogates(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            log_prob, entropy, leak = policy.terms(outputs, steps.allowed, steps.proposed, steps.corrected)
            ratio = (log_prob - old_log_prob).exp()
            extra = config.entropy_weight * config.fading(spent) * entropy - leak_weight * leak
            return (ratio * advantage + extra).mean(), (ratio * cost_advantage).mean(), entropy.mean()

        old = policy.outputs(inputs)
        gain, cost, entropy = surrogates(old)
        g, b, fisher = self._gradient(gain), self._gradient(cost), self._fisher(inputs, allowed)
        delta = config.target_kl * config.fading(spent)
        step = config.step(g, b, excess, lambda x: conjugate_gradients(fisher, x, config.solver_iterations), delta)
        # Far over the limit, PCPO's projection lands where the linear model of the cost means nothing.
        step *= min(1.0, sqrt(2 * delta / max(float(step @ fisher(step)), 1e-20)))
        with torch.no_grad():
            start, taken, kl = parameters_to_vector(self._weights), 0.0, 0.0
            for share in (config.shrink**k for k in range(config.backtracks)):
                self._assign(start + share * step)
                new = policy.outputs(inputs)
                new_gain, new_cost, _ = surrogates(new)
                moved = float(policy.divergence(old, new, allowed)) / self._dims
                within = moved <= delta and new_cost - cost <= max(-excess, 0)
                if within and (excess > 0 or new_gain >= gain):
                    taken, kl = share, moved
                    break
            else:
                self._assign(start)
        return {"entropy": entropy.item(), "kl": kl, "step_share": taken}

    def _fisher(self, inputs: Tensor, allowed: Tensor) -> Product:
        """Products with the damped Hessian of the KL divergence from the present policy."""
        rows = torch.randperm(len(inputs))[: self._config.fisher_steps]
        outputs = self.policy.outputs(inputs[rows])
        kl = self.policy.divergence(outputs.detach(), outputs, allowed[rows]) / self._dims
        kl_gradient = self._gradient(kl, differentiable=True)
        return lambda x: self._gradient(kl_gradient @ x) + self._config.damping * x

    def _gradient(self, value: Tensor, *, differentiable: bool = False) -> Tensor:
        parts = torch.autograd.grad(value, self._weights, retain_graph=True, create_graph=differentiable)
        return torch.cat([part.flatten() for part in parts])

    def _assign(self, flat: Tensor) -> None:
        for weight, part in zip(self._weights, flat.split([w.numel() for w in self._weights]), strict=True):
            weight.copy_(part.view_as(weight))


class Pcpo(Cpo):
    Settings = PcpoConfig
    stateful = ()
