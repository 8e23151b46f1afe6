"""A study's protocol, and the values that it may try."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from handrail.agents.base import BUDGET, AgentConfig
from handrail.core.config import Config, Share, read_seeds
from handrail.core.errors import HandrailError
from handrail.core.sizes import Repeats


class Range(Config):
    """The values of one setting: from `low` to `high`, one of the `choices`, or those of another setting."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None
    same_as: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        interval = self.low is not None or self.high is not None or self.log
        if interval + (self.choices is not None) + (self.same_as is not None) != 1:
            raise ValueError("Set low and high, or choices, or same_as.")
        if interval and (self.low is None or self.high is None or self.low >= self.high):
            raise ValueError("Set both low and high, with low the smaller. For one value, write choices: [value].")
        if self.log and self.low is not None and self.low <= 0:
            raise ValueError("A log scale needs a low above 0.")
        return self


Space = dict[str, Range]  # by the dotted key of an agent's setting


class TuningConfig(Config):
    methods: tuple[str, ...] | None = None  # by default the task's own

    # How far a study goes. Raising these extends it.
    trials: Repeats | None = 20  # besides trial 0
    timeout_hours: PositiveFloat | None = None  # no round starts once a method's rounds have taken this long
    untuned: bool = True  # trial 0 runs the agent's settings as they are, and may turn out the best

    # Keep these apart from the seeds that you report
    seeds: tuple[Annotated[int, Field(ge=0, strict=True)], ...] = Field((100, 101, 102), min_length=1)
    budget_share: float = Field(1.0, gt=0, le=1000)  # of the agent's steps or episodes, for each seed of a trial
    objective: Literal["auto", "score", "return"] = "auto"  # auto: the return if the method ignores violations
    scores: Repeats = 50  # taken in a trial, evenly over its budget
    final_scores: PositiveInt = 10  # a trial is judged by the mean of its last ones
    tie: Share = 0.05  # of the highest score: among the trials this near it, the one with the fewest violations wins
    round_size: Repeats = 4  # trials that are drawn together, and run side by side
    sampler_seed: NonNegativeInt = 0
    random_trials: NonNegativeInt = 10  # before TPE takes over
    # Complete ones. Null never prunes: set it for an environment that does not repeat its episodes.
    prune_after_trials: NonNegativeInt | None = 10
    prune_from: Share = 0.4  # of a trial's budget
    prune_every: PositiveInt = 5  # scores
    spaces: dict[str, dict[str, Any]] = Field(default_factory=dict)  # by agent or method, over the agent's own

    _one_or_a_range = field_validator("seeds", mode="before")(read_seeds)

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.trials is None and self.timeout_hours is None:
            raise ValueError("A study must end: set trials or timeout_hours.")
        if self.final_scores > self.scores:
            raise ValueError(f"final_scores is {self.final_scores}, but a trial has only {self.scores} scores.")
        return self

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that shape every trial of every method."""
        return self.model_dump(exclude={"methods", "trials", "timeout_hours", "untuned", "spaces"})

    def space(self, default: Mapping[str, Any], agent: str, method: str) -> Space:
        """The agent's default ranges, then the task's for the agent, then those for the method. Null drops one."""
        found: dict[str, Range | None] = {}
        for name, tree in [(agent, default), *((n, self.spaces.get(n, {})) for n in (agent, method))]:
            for key, value in _ranges(tree):
                found[key] = None if value is None else Range.parse(value, f"tuning.spaces.{name}.{key}")
        return {key: values for key, values in sorted(found.items()) if values}


def _ranges(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        inside = value if isinstance(value, dict) and not value.keys() & Range.model_fields.keys() else {}
        if inside and all(isinstance(part, dict | None) for part in inside.values()):
            yield from _ranges(inside, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(values: Mapping[str, Any], under: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`values`, whose keys may be dotted or nested, as a tree that is laid over `under`."""
    tree = dict(under or {})
    for dotted, value in values.items():
        key, _, rest = str(dotted).partition(".")
        value = {rest: value} if rest else value
        below = tree.get(key)
        tree[key] = nested(value, below if isinstance(below, dict) else None) if isinstance(value, dict) else value
    return tree


def with_values(agent: AgentConfig, values: Mapping[str, Any], where: str = "") -> AgentConfig:
    return agent.parse(nested(values, agent.model_dump()), where) if values else agent


def setting(agent: AgentConfig, key: str, value: Any, where: str = "") -> Any:
    """`value` as the agent reads it, which shows whether the setting is a whole number."""
    found: Any = with_values(agent, {key: value}, where)
    for name in key.split("."):
        found = getattr(found, name)
    return found


def check_space(space: Space, agent: AgentConfig, where: str) -> None:
    """Try each range's ends, and each choice, on the agent."""
    for key, values in space.items():
        if key in BUDGET:
            raise HandrailError(f"{where}.{key}: Trials are compared on one budget. Set tuning.budget_share instead.")
        if values.same_as is not None:
            if values.same_as not in space or space[values.same_as].same_as is not None:
                raise HandrailError(
                    f"{where}.{key}: same_as must name a setting with a range of its own in this space."
                )
            values = space[values.same_as]
        for value in values.choices or (values.low, values.high):
            read = setting(agent, key, value, where)
            if not values.choices and type(read) not in (int, float):
                raise HandrailError(f"{where}.{key}: This setting is not a number, so give it choices.")
