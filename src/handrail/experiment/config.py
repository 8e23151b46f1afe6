"""The settings of one task, and of a run."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from handrail.agents import AGENTS
from handrail.agents.base import AgentConfig
from handrail.core.config import Config, EnvConfig, OpenShare, import_named, read_seeds
from handrail.core.errors import HandrailError, unknown
from handrail.core.methods import TRANSFORMER, Driver, Method
from handrail.core.registry import Registry
from handrail.core.sizes import Count, CountOrZero
from handrail.envs import TASKS
from handrail.evaluation.checking import Precision
from handrail.experiment.tuning.config import Space, TuningConfig, check_space, nested, with_values
from handrail.filters import FILTERS
from handrail.filters.base import FilterConfig
from handrail.logs.read import LogOptions

if TYPE_CHECKING:
    from handrail.experiment.task import Task


class DemonstrationsConfig(Config):
    """From `file`, else from `policy`, else from the task's own scripted demonstrator."""

    file: str | None = None  # a log: docs/logs.md
    read: LogOptions = LogOptions()  # the options of `read_demonstrations`, but for `limits` and the space
    policy: str | None = None  # module:name of f(obs, rng) -> action
    count: int = Field(100, ge=1, le=1_000_000)  # episodes to collect; a file is read whole
    annotated: bool = False  # mark every safe action at each step, by the task's oracle

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file and self.policy:
            raise ValueError("Set file or policy, not both.")
        return self


class StressEpisodes(Config):
    """For each driver, and 0 skips it."""

    uniform: CountOrZero = 1000
    adversary: CountOrZero = 1000
    lowest: CountOrZero = 0
    highest: CountOrZero = 0
    # These propose whatever the mask says. Null is as many as `uniform`, up to 1,000, on a Box, and otherwise none.
    anywhere: CountOrZero | None = None
    corners: CountOrZero | None = None
    constant: CountOrZero | None = None
    bang_bang: CountOrZero | None = None


class StressConfig(Config):
    episodes: StressEpisodes = StressEpisodes()
    adversary: Any = Field(default_factory=dict)  # its settings: agents/adversary.py
    confidence: OpenShare = 0.95  # of each driver's upper bound on the risk
    worst_kept: PositiveInt = 3  # episodes stored step by step

    @field_validator("adversary")
    @classmethod
    def _by_the_registry(cls, values: Any) -> Config:
        kind = {"type": "handrail.agents.adversary:Adversary"}
        return AGENTS.settings(values | kind if isinstance(values, dict) else values)


class _ByName(BaseModel):
    """The settings of each component of one kind."""

    model_config = ConfigDict(frozen=True, extra="allow")
    registry: ClassVar[Registry]

    @model_validator(mode="before")
    @classmethod
    def _typed(cls, values: Any) -> Any:
        """Every built-in one is there, and a name is its own `type` unless it has one."""
        if not isinstance(values, dict):
            return values
        for name in map(str, values):
            plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) and Method.parse(name).agent == name
            if not plain or hasattr(cls, name):
                raise ValueError(
                    f"It cannot be called {name!r}. Use letters, digits and _, with no ending of a method's."
                )
        named: dict[str, Any] = {name: {} for name in cls.registry.built_in} | values
        return {name: {"type": name} | given if isinstance(given, dict) else given for name, given in named.items()}


class Agents(_ByName):
    """An agent's filtered, unfiltered and offline runs share its settings, but for `tuned`."""

    registry = AGENTS
    __pydantic_extra__: dict[str, Annotated[SerializeAsAny[AgentConfig], BeforeValidator(AGENTS.settings)]]


class Filters(_ByName):
    registry = FILTERS
    __pydantic_extra__: dict[str, Annotated[SerializeAsAny[FilterConfig], BeforeValidator(FILTERS.settings)]]


class EvaluationConfig(Config):
    episodes: Count = 100  # of each final policy, alone and again under the filter
    kept: PositiveInt = 100  # episodes stored step by step

    @property
    def references(self) -> list[str]:
        """The user's code that a task's own settings name, as `module:name`."""
        return []


class GuaranteesConfig(Precision):
    """With the confidence, the errors and the method of `Precision`, in evaluation/checking.py."""

    # For each policy, alone and again under the filter. 0 skips them; null is 4 times `evaluation.episodes`.
    max_episodes: NonNegativeInt | None = None
    # What one episode can total, in place of what the environment states
    return_range: tuple[float, float] | None = None  # [lowest, highest]; an episode outside them stops the run
    max_violations: PositiveInt | None = None  # 1 if a violation ends the episode
    max_goals: PositiveInt | None = None
    assume_independent: bool = False  # for episodes that differ on a replay only by noise from outside their seed

    @field_validator("return_range")
    @classmethod
    def _rising(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] > ends[1]:
            raise ValueError(f"Write the lowest return first, as [{ends[1]:g}, {ends[0]:g}].")
        return ends


class RivalsConfig(Config):
    shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (0.1, 0.3, 1.0)  # of the demonstrations
    episodes: Count = 1000  # under each driver


class SweepConfig(Config):
    cost_limits: tuple[NonNegativeFloat, ...] = Field((0.394, 0.25, 0.1, 0.01), min_length=1, max_length=12)
    budget_share: float = Field(1.0, gt=0, le=1000)  # of each agent's steps or episodes


class _WithMethods(Config):
    @field_validator("methods", mode="before", check_fields=False)
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.split("+") if isinstance(value, str) else value


class TaskConfig(_WithMethods):
    env: Annotated[SerializeAsAny[EnvConfig], BeforeValidator(TASKS.settings)]
    demonstrations: SerializeAsAny[DemonstrationsConfig] = Field(default_factory=dict)  # type: ignore[assignment]
    transformer: Any = Field(default_factory=dict)
    calibration: Any = Field(default_factory=dict)
    filters: Filters = Field(default_factory=Filters)
    stress: StressConfig = Field(default_factory=dict)  # type: ignore[assignment]
    cost_limit: NonNegativeFloat = 0.01  # on an episode's expected violations, for the constrained agents
    agents: Agents = Field(default_factory=Agents)
    # What it trains: by default, the task's `default_methods`
    methods: tuple[str, ...] = None  # type: ignore[assignment]
    evaluation: SerializeAsAny[EvaluationConfig] = Field(default_factory=dict)  # type: ignore[assignment]
    guarantees: GuaranteesConfig = GuaranteesConfig()
    rivals: RivalsConfig = RivalsConfig()
    sweep: SweepConfig = SweepConfig()
    tuning: TuningConfig = TuningConfig()
    tuned: dict[str, dict[str, Any] | None] = Field(default_factory=dict)  # by method, over its agent's settings

    @field_validator("transformer", "calibration")
    @classmethod
    def _the_transformers(cls, values: Any, field: ValidationInfo) -> Config:
        """Imported by name, so that an edit to them redoes only the jobs that use the Transformer."""
        kind = import_named(f"handrail.filters.transformer.config:{str(field.field_name).title()}Config")
        return kind.model_validate(values)

    @property
    def kind(self) -> "Task":
        """What answers for all that is particular to this task."""
        return TASKS[self.env.type](self)

    @property
    def view(self) -> str:
        """As `module:Class`."""
        return re.sub(r"\.(\w+)$", r":\1", self.kind.view)

    @property
    def _known(self) -> list[Method]:
        starts = [(name, False) for name, _ in self.agents]
        starts += [(name, True) for name, config in self.agents if config.agent_class.starts_warm()]
        online = [Method(name, kind, warm) for name, warm in starts for kind in (*dict(self.filters), None)]
        offline = [Method(name, offline=True) for name, config in self.agents if config.agent_class.offline]
        return online + offline

    @property
    def known_methods(self) -> list[str]:
        return [method.name for method in self._known]

    def method(self, name: str) -> Method:
        """Only an agent or a driver is under a filter: any other name keeps its ending."""
        actors = [*dict(self.agents), *get_args(Driver)]
        method = Method.parse(name, actors, dict(self.filters))
        return method if method.agent in actors else Method(name)

    def filter(self, name: str) -> FilterConfig:
        config = getattr(self.filters, name)
        return config.model_copy(update={key: getattr(config, key) or getattr(self, key) for key in config.sections})

    def filters_of(self, methods: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(kind for name in methods if (kind := self.method(name).filter)))

    def check_methods(self, names: Iterable[str], where: str) -> None:
        known = self.known_methods
        for name in (name for name in names if name not in known):
            if (method := self.method(name)).warm and method._replace(warm=False).name in known:
                able = ", ".join(dict.fromkeys(each.agent for each in self._known if each.warm))
                raise HandrailError(f"{where}: {method.agent} cannot start warm, as {name} asks. These can: {able}.")
            choices = [each.name for each in self._known if each.filter in (TRANSFORMER, None)]
            hint = f" In place of {TRANSFORMER}, any filter can stand: {', '.join(dict(self.filters))}."
            hint += " Give your own agent a name under `agents`, with this as its `type`." * (":" in name)
            raise HandrailError(f"{where}: {unknown('method', name, choices)}{hint}")

    def untuned(self, method: str) -> AgentConfig:
        return getattr(self.agents, self.method(method).agent)

    def agent(self, method: str) -> AgentConfig:
        return with_values(self.untuned(method), self.tuned.get(method) or {}, f"tuned.{method}")

    @property
    def spaces(self) -> dict[str, Space]:
        """What tuning searches, for each method."""
        kinds = {name: config.agent_class for name, config in self.agents}
        cold = {(name, False): kind.search_space for name, kind in kinds.items()}
        defaults = cold | {(name, True): kind.search_space | kind.warm_space for name, kind in kinds.items()}
        return {it.name: self.tuning.space(defaults[it.agent, it.warm], it.agent, it.name) for it in self._known}

    @model_validator(mode="after")
    def _names_known_methods(self) -> Self:
        if getattr(self.filters, TRANSFORMER) != FILTERS.settings({"type": TRANSFORMER}):
            raise ValueError("filters.st takes its settings from `transformer` and `calibration`. Put them there.")
        taken = [*{*self.known_methods, "warm", "offline", "transformer", "oracle"}, *dict(self.filters)]
        for name, count in (Counter(self.known_methods) | Counter(taken)).items():
            if count > 1:
                raise ValueError(f"The name {name!r} would have two meanings. Rename your agent or filter.")
        self.check_methods(self.methods, "methods")
        self.check_methods(self.tuned, "tuned")
        self.check_methods(self.tuning.spaces, "tuning.spaces")
        self.check_methods(self.tuning.methods or (), "tuning.methods")
        for method in self.tuned:
            self.agent(method)
        for method in self.tuning.spaces:
            check_space(self.spaces[method], self.untuned(method), f"tuning.spaces.{method}")
        return self

    @property
    def guarantee_episodes(self) -> int:
        limit = self.guarantees.max_episodes
        return 4 * self.evaluation.episodes if limit is None else limit

    @model_validator(mode="before")
    @classmethod
    def _gymnasium_by_default(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("env"), dict):
            return {**values, "env": {"type": "gymnasium", **values["env"]}}
        return values

    @field_validator("methods", "stress", mode="before")
    @classmethod
    def _over_the_tasks_defaults(cls, values: Any, info: ValidationInfo) -> Any:
        if "env" not in info.data:  # its own fault is reported
            return () if values is None else values
        kind = TASKS[info.data["env"].type]
        if info.field_name == "methods":
            return kind.default_methods if values is None else values
        return nested(values, kind.default_stress) if isinstance(values, dict) else values

    @field_validator("demonstrations", "evaluation", mode="plain")
    @classmethod
    def _as_the_task_has_them(cls, values: Any, info: ValidationInfo) -> Any:
        if "env" not in info.data:  # its own fault is reported
            return values
        kind = TASKS[info.data["env"].type]
        section = kind.EvaluationSettings if info.field_name == "evaluation" else kind.DemonstrationSettings
        return section.model_validate(values)

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        self.kind.validate()
        return self


class RunConfig(_WithMethods):
    seeds: tuple[Annotated[int, Field(ge=0, strict=True)], ...] = Field((0,), min_length=1)
    methods: tuple[str, ...] | None = None  # in place of each task's own
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None  # processes; by default one for each core
    scheduler: str | None = None  # a Dask scheduler's address: its workers do the jobs
    scheduler_wait_seconds: PositiveFloat = 20  # for it to answer, and for it to have a worker
    checkpoint_seconds: NonNegativeFloat | None = 60  # between a training's checkpoints; null keeps none

    @field_validator("scheduler")
    @classmethod
    def _an_address(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"(tcp|tls)://\S+:\d{1,5}", value):
            raise ValueError(f"Write the address that `dask scheduler` prints, as tcp://host:port, not {value!r}.")
        return value

    _one_or_a_range = field_validator("seeds", mode="before")(read_seeds)
