"""What every agent has: settings with a budget, a policy and an update. docs/add-an-agent.md is the guide."""

from typing import Any, ClassVar

from pydantic import PositiveInt, model_validator

from handrail.agents import AGENTS
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Filter, TaskSpec
from handrail.core.registry import ComponentConfig
from handrail.core.sizes import Count, Rows, StepCount
from handrail.core.state import Names, Stateful
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import StoredPolicy

BUDGET = ("steps", "episodes")
_LIKELY_LENGTH = 10_000  # of an episode, where a longer horizon may only stand for "no limit"


def step_bytes(spec: TaskSpec) -> int:
    """Of one step in a batch or a replay."""
    return 64 + 8 * len(spec.observations)


class AgentConfig(ComponentConfig):
    # The budget: training stops at whichever is set and reached first
    steps: StepCount | None = None
    episodes: Count | None = None
    rows: Rows = 1  # episodes under way at once
    update_every: PositiveInt | None = None  # steps of each row; null waits for each row's episode to end
    # Whether the stored policy takes its likeliest action.
    # Null is true, but for a constrained agent's Gaussian, and a policy that a learning mask has taught.
    greedy_when_trained: bool | None = None

    @model_validator(mode="after")
    def _has_budget(self) -> Any:
        if self.steps is None and self.episodes is None:
            raise ValueError("Give the agent a budget: set steps or episodes.")
        return self

    @property
    def agent_class(self) -> "AgentClass":
        return AGENTS[self.type]

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        """Roughly the bytes that training needs, under the settings that decide them."""
        return {"rows or update_every": self._batch_steps(spec) * step_bytes(spec)}

    def _batch_steps(self, spec: TaskSpec) -> int:
        steps = self.rows * (self.update_every or min(spec.horizon, _LIKELY_LENGTH))
        return min(steps, self.steps or steps, (self.episodes or steps) * spec.horizon)

    def budget(self, share: float) -> dict[str, int]:
        """The settings that give the agent this share of its budget."""
        return {key: max(1, round(n * share)) for key in BUDGET if (n := getattr(self, key))}


class Agent(Stateful):
    """The rollout runs its `policy`, and hands each batch of steps to its `update`.

    List in `stateful` whatever `update` changes besides `policy`: numbers, arrays, tensors, NumPy generators, anything
    with a `state_dict`, and containers of those. Otherwise a crashed training starts again, and tuning cannot prune it.
    """

    Settings: ClassVar[type[AgentConfig]] = AgentConfig
    stateful: Names = ("policy", "filter")
    constrained: ClassVar[bool] = False  # it reads `spec.cost_limit`, so it is swept, and redone when that changes
    offline: ClassVar[bool] = False  # it can also learn from demonstrations, as `<name>_offline`
    has_filter: ClassVar[bool] = False  # it trains a `filter` of its own as it goes, and keeps it once trained
    search_space: ClassVar[dict[str, Any]] = {}  # tuning's default ranges, by setting
    warm_space: ClassVar[dict[str, Any]] = {}  # more of them, for `<name>_warm`

    policy: StoredPolicy
    filter: Filter | None = None

    def __init__(self, config: Any, spec: TaskSpec) -> None:
        """Draw randomness from torch's generator, which is seeded and checkpointed."""

    def warm_start(self, log: Demonstrations, *, guarded: bool = False) -> None:
        """Learn from a log before the first step. An agent that defines this can run as `<name>_warm`.

        It is `guarded` if it will train under a filter, on a task that states limits.
        """
        raise NotImplementedError

    @classmethod
    def starts_warm(cls) -> bool:
        return cls.warm_start is not Agent.warm_start

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        """Learn from the steps that follow the last batch's, and return statistics for the training curves.

        `spent` is the budget's share used before them.
        """
        raise NotImplementedError


AgentClass = type[Agent]
