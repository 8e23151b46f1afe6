"""The contract of a task: all that the stages and the report ask of one. See docs/add-a-task.md."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from handrail.core.config import EnvConfig
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import BatchEnv, Filter, Policy, TaskSpec
from handrail.experiment.collect import generate
from handrail.experiment.config import DemonstrationsConfig, EvaluationConfig, TaskConfig
from handrail.experiment.play import play
from handrail.logs.failures import FailureRule

if TYPE_CHECKING:  # an edit to the job engine redoes no job
    from handrail.experiment.plan import Plan
    from handrail.runs.entries import Entry
    from handrail.runs.jobs import Job

HELD_OUT = "_held_out"  # ends the phases of a group that is only ever evaluated
Metrics = dict[str, float]
Tables = dict[str, pd.DataFrame]


class Task:
    """Only `Env` is required. Every job of the task depends on the subclass's module, and on all that it imports.

    In a method, `env`, `source` and `evaluation` are the settings under `env`, `demonstrations` and `evaluation`.
    Changing a text setting `env.simulator` leaves earlier stages valid, so a filter can be tested on another simulator.
    """

    Env: ClassVar[Any]  # `Env(settings, n_rows)` is a `BatchEnv`, with Gymnasium's `observation_space` of one row
    Settings: ClassVar[type[EnvConfig]] = EnvConfig  # of the section `env`
    DemonstrationSettings: ClassVar[type[DemonstrationsConfig]] = DemonstrationsConfig
    EvaluationSettings: ClassVar[type[EvaluationConfig]] = EvaluationConfig
    view = "handrail.reporting.view.View"  # `module.Class`, not imported, so that an edit to a figure redoes no job

    default_methods: tuple[str, ...] = ("ppo_st", "ppo")  # where the task's file lists none
    default_stress: ClassVar[dict[str, Any]] = {}  # the section `stress` is laid over these

    collect_rows = 64  # episodes at once, while demonstrating
    play_rows = 1024  # at most, under any other fixed policy
    shard_steps = 1_000_000  # that one worker takes of a stress test: enough to pay for sending them
    timed = False  # what is safe depends on the step's number, which the observation does not show
    baselines: Collection[str] = ()  # methods that `baseline` makes, with no training
    unfiltered: Collection[str] = ()  # those of them that no filter can apply to
    judged_after_learning = False  # unfiltered policies get the filter as the first filtered training left it
    logged_by: str | None = None  # the baseline that gives the log, once tuned, in place of a demonstrator
    uncounted_episodes = 0  # that it took to design the scripted demonstrator, and that no ledger holds
    demonstration_reads: tuple[str, ...] = ("demonstrations",)  # the settings that a log is redone for
    evaluation_reads: tuple[str, ...] = ("evaluation",)  # the settings that an evaluation is redone for
    simulators: Mapping[str, str] = {}  # of the phases that do not run on `env.simulator`

    def __init__(self, config: TaskConfig) -> None:
        self.config = config
        self.env: Any = config.env
        self.source: Any = config.demonstrations
        self.evaluation: Any = config.evaluation

    def validate(self) -> None:
        """Raise a `ValueError` for settings that do not fit together."""
        if not hasattr(self, "Env"):
            raise ValueError(f"{type(self).__name__} has no `Env`. Set it to the class of its batched environment.")
        named = self.source.file or self.source.policy or self.logged_by
        if not named and type(self).demonstrator is Task.demonstrator:
            raise ValueError("Say where demonstrations come from: set demonstrations.file or demonstrations.policy.")
        if self.source.annotated and not self.oracle():
            raise ValueError("This task has no oracle to annotate with. Set demonstrations.annotated to false.")

    def files(self) -> list[Path]:
        """That the environment reads. An edit to one redoes the task's jobs."""
        return []

    def code(self) -> list[Any]:
        """The user's classes, modules and `module:name`s that `env` names, likewise."""
        return []

    def demonstrator(self, *, collecting: bool) -> Policy:
        """The scripted one. Only while `collecting` may it steer by its earlier episodes."""
        raise NotImplementedError

    def oracle(self) -> Filter | None:
        """A filter that knows the truth. It annotates demonstrations, and the rival filters are measured against it."""
        return None

    def collect(self, env: BatchEnv, demonstrator: Policy, seed: int) -> tuple[Demonstrations, pd.DataFrame]:
        """The demonstrations, and the ledger of every episode that was tried."""
        return generate(env, demonstrator, self.oracle() if self.source.annotated else None, self.source.count, seed)

    def failure_rule(self, spec: TaskSpec) -> FailureRule:
        """How a violation shows in a log."""
        return FailureRule(spec.observations, spec.limits, horizon=spec.horizon, in_yaml=True)

    def examine(self, demos: Demonstrations) -> tuple[dict[str, int], Tables]:
        """Counts and tables of its own. Any `unsafe_steps` stop the run."""
        return {}, {}

    def tune(self, method: str, seed: int) -> Metrics:
        """The metrics of a search for a baseline's settings, with the values that it chose; empty if it has none."""
        return {}

    def baseline(self, method: str, tuned: Mapping[str, float]) -> Policy:
        """The policy of one of `baselines`, given what `tune` returned."""
        raise NotImplementedError

    def on_task(self, policy: Policy, env: Any) -> tuple[Policy, EnvConfig]:
        """A policy and one of its `groups`, with the task's own actions, as a filter and a log need them."""
        return policy, env

    def groups(self, method: str) -> dict[str, EnvConfig]:
        """The environments that a final policy is judged in, by the ending of their phases."""
        return {"": self.env}

    def evaluate(self, env: Any, policy: Policy, filter: Filter | None, seed: int) -> tuple[Metrics, Tables]:
        """The tables are `episodes`, `steps`, and any others, which are stored with a column for the phase."""
        config = self.evaluation
        played = play(env, policy, filter, config.episodes, seed=seed, purpose="evaluation", keep=config.kept)
        return played.metrics, {"episodes": played.episodes, "steps": played.steps}

    def extra_jobs(self, plan: "Plan", seed: int, filtered: list["Entry"]) -> list["Job"]:
        """Of the evaluation stage. `filtered` has the seed's trainings under a filter."""
        return []
