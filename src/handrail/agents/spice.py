"""SPICE and SPICE-CSC (Anderson et al. 2023): SAC that learns mostly inside a model, and is filtered outside it."""

from dataclasses import asdict
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt

from handrail.agents.base import Agent, step_bytes
from handrail.agents.neural import CRITIC_RATES, DISCOUNTS
from handrail.agents.off_policy import LEARNING_RATES, OffPolicyConfig
from handrail.agents.sac import Sac
from handrail.core.protocols import TaskSpec
from handrail.core.rollout import Rollout
from handrail.core.sizes import CountOrZero, Rows, StepCount
from handrail.core.state import Names, State
from handrail.core.trajectories import Trajectories
from handrail.filters.base import FilterSpec
from handrail.filters.precondition import NEEDS, PreconditionConfig, PreconditionFilter
from handrail.filters.safety_critic import SafetyCritic, SafetyCriticConfig
from handrail.learning.hinges import Hinges
from handrail.learning.replay import Replay
from handrail.learning.world_model import Imagined, WorldModel

_MAX_TERMS = 200


class ModelBasedConfig(OffPolicyConfig):
    """The budget counts real steps only. The warm-up and `steps_per_update` count imagined ones too."""

    steps: StepCount | None = 25_000
    rows: Rows = 10
    update_every: PositiveInt | None = 8
    real_episodes: PositiveInt = 10  # in each round
    imagined_episodes: CountOrZero = 70  # after them
    imagined_rows: Rows = 5  # with many, a round's episodes all run before the policy has learned from any
    refit_episodes: PositiveInt = 100  # real and imagined, between fits of the model and the filter
    model_steps: PositiveInt = 50_000  # the latest real ones
    model_terms: int = Field(20, ge=2, le=_MAX_TERMS)  # linear pieces of the model, at most
    slack: NonNegativeFloat = 1e-4  # widens the error bound, in standard deviations of each column

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        return super().memory(spec) | {"model_steps": self.model_steps * step_bytes(spec)}

    def unmet(self, spec: TaskSpec) -> str | None:
        if len(spec.observations) > _MAX_TERMS:
            return (
                f"an observation whose next value a sum of at most {_MAX_TERMS} linear pieces can predict. This one "
                f"has {len(spec.observations)} columns; a lidar's also jump as things come into view"
            )
        return super().unmet(spec)


class SpiceConfig(ModelBasedConfig):
    type: str = "spice"
    lookahead: int = Field(75, ge=1, le=500)  # steps of the filter's plan; it must be long enough to brake in

    def unmet(self, spec: TaskSpec) -> str | None:
        return None if spec.geometry else NEEDS


class SpiceCscConfig(ModelBasedConfig):
    type: str = "spice_csc"
    critic: SafetyCriticConfig = SafetyCriticConfig()
    greedy_when_trained: bool = False  # its filter redraws, which a greedy policy would defeat


class Spice(Agent):
    """Its filter lets everything through until the first `real_episodes` have ended, and stays with the policy."""

    Settings: ClassVar[type[ModelBasedConfig]] = SpiceConfig
    stateful: Names = ("_sac", "_real", "_starts", "_until_round", "_until_refit", "_imagined_steps")
    has_filter = True
    search_space: ClassVar = {
        "gamma": DISCOUNTS,
        "learning_rate": LEARNING_RATES,
        "critic_learning_rate": CRITIC_RATES,
        "target_rate": {"low": 0.005, "high": 0.1, "log": True},
    }
    filter: PreconditionFilter | SafetyCritic

    def __init__(self, config: SpiceConfig | SpiceCscConfig, spec: TaskSpec) -> None:
        self._config, self._spec, self._sac = config, spec, Sac(config, spec)
        self.policy = self._sac.policy
        self.filter = (
            PreconditionFilter(PreconditionConfig(lookahead=config.lookahead), FilterSpec.of(spec))
            if isinstance(config, SpiceConfig)
            else SafetyCritic(config.critic, FilterSpec.of(spec))
        )
        self._real, self._starts = Replay(config.model_steps), np.zeros((0, len(spec.observations)), np.float32)
        self._model: WorldModel | None = None
        self._until_round = self._until_refit = config.real_episodes
        self._imagined_steps = 0

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, statistics = self._config, self._sac.update(batch, spent)
        self._real.add(batch)
        self._starts = np.concatenate([self._starts, batch.obs[batch.live & (batch.t == 0)]])
        self._until_round -= len(batch.finished)
        self._until_refit -= len(batch.finished)
        if self._until_refit <= 0:
            self._until_refit += config.refit_episodes
            self._refit()
        while self._until_round <= 0:
            self._until_round += config.real_episodes
            self._until_refit -= config.imagined_episodes
            self._imagine(spent)
        return statistics | {"imagined_steps": self._imagined_steps}

    def state_dict(self) -> State:
        return super().state_dict() | {"model": self._model and asdict(self._model)}

    def load_state_dict(self, state: State) -> None:
        if model := state.pop("model"):
            self._model = WorldModel(**model | {name: Hinges(**model[name]) for name in ("dynamics", "reward")})
        super().load_state_dict(state)

    def _refit(self) -> None:
        config, steps = self._config, self._real.everything()
        self._model = WorldModel.fit(steps, self._starts, self._spec, config.model_terms, config.slack) or self._model
        if isinstance(self.filter, SafetyCritic):
            unit = self._sac.draw(steps["obs"]).point
            self.filter.train(steps, self._spec.actions.centre + self._spec.actions.half_width * unit)
        elif self._model:
            self.filter.adopt(self._model.dynamics, self._model.error)

    def _imagine(self, spent: float) -> None:
        """Whole, unfiltered episodes in the model. Their ledger is dropped: nothing in them happened."""
        if self._model is None:
            return
        config, left = self._config, self._config.imagined_episodes
        env = Imagined(self._model, self._spec, config.imagined_rows, config.gamma)
        rollout = Rollout(env, self.policy, seed=int(torch.randint(2**31, ())), purpose="imagined")
        while left or rollout.under_way:
            batch = rollout.collect(episodes=left, ticks=config.update_every or env.spec.horizon)
            self._sac.update(batch, spent)
            left -= int(np.count_nonzero(batch.live & (batch.t == 0)))
            self._imagined_steps += int(np.count_nonzero(batch.live))


class SpiceCsc(Spice):
    """Its imagined episodes read the unsafe states and the goal too, where a task has them as polytopes."""

    Settings = SpiceCscConfig
    stateful = ()
    search_space = Spice.search_space | {"critic.threshold": {"low": 0.01, "high": 0.5, "log": True}}
