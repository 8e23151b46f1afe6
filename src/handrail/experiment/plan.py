"""One task's part in a run: which jobs it wants, and which stored entries are still current."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail.agents.drivers import Uniform
from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.core.files import file_digest
from handrail.core.protocols import TaskSpec
from handrail.core.rollout import Rollout
from handrail.core.sizes import check_memory
from handrail.demos.read import log_files
from handrail.experiment.agents import baselines
from handrail.experiment.components import make_demonstrator, make_env, opened, user_code
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.filtering import stress_episodes
from handrail.learning.devices import find_device
from handrail.runs.entries import Entry, Key, Origin, Outcome, label
from handrail.runs.fingerprint import OWN_SOURCE, digest, fingerprint, imported
from handrail.runs.jobs import Job, Jobs
from handrail.runs.parallel import check_backend
from handrail.runs.pool import Backend, Split
from handrail.runs.store import Store

_CODE = "source code of "


@cache
def _code_digest(part: str) -> str:
    root = Path(__file__).parents[1] / part
    return digest([text for path, text in OWN_SOURCE.items() if path.with_suffix("").is_relative_to(root)])


class BasePlan(ABC):
    def __init__(self, name: str, task: Config, run: RunConfig) -> None:
        self.name, self.task, self.seeds, self._run = name, task, run.seeds, run

    @abstractmethod
    def check(self) -> None:
        """Find now what would otherwise fail after long work."""

    @property
    @abstractmethod
    def _simulator(self) -> str | None: ...

    @cached_property
    @abstractmethod
    def _user_files(self) -> dict[str, list[Path]]:
        """The user's data, under the section of the settings that names them."""

    @cached_property
    def _user_code(self) -> dict[str, list[Any]]:
        """The user's functions, classes and modules, likewise."""
        return {}

    @cached_property
    def _outside_files(self) -> dict[str, list[str]]:
        return {section: [file_digest(path) for path in paths] for section, paths in self._user_files.items()}

    def job(
        self,
        work: Callable[..., Outcome | Split],
        key: Key,
        *inputs: Entry | None,
        settings: Sequence[str] = (),
        code: Sequence[str] = (),
    ) -> Job:
        """A job that calls `work(task, *key, *inputs)`, and depends on these sections and parts of the code."""
        origin = self.origin(*inputs, settings=settings, code=code)
        call = partial(work, self.task, *([key] if isinstance(key, int) else key), *inputs)
        return Job(key, call, origin, tuple(settings), next((e.name for e in inputs if e and e.failure), None))

    def origin(self, *inputs: Entry | None, settings: Sequence[str], code: Sequence[str]) -> Origin:
        sections = ["env", *settings, *(_CODE + part for part in ("core", "envs", "experiment", *code))]
        digests: dict[str, str] = {}
        used: dict[str, str] = {}
        for entry in filter(None, inputs):
            digests |= entry.origin.settings
            used |= {**entry.origin.inputs, entry.name: entry.digest}
        digests |= {section: self._signature(section) for section in sections}
        return Origin(digests, used, self._simulator)

    def jobs(self, jobs: Iterable[Job]) -> Jobs:
        jobs = list(jobs)
        backend = self._backend({section for job in jobs for section in job.sections})
        return Jobs(self.name, jobs, backend, self._run.checkpoint_seconds)

    @property
    def backend(self) -> Backend:
        """For `fan_out`, with calls that may make the environment."""
        return self._backend(())

    def check_backend(self) -> None:
        check_backend(self._backend(self._user_files))

    def _backend(self, sections: Collection[str]) -> Backend:
        """With all the user's code, and the data that the environment and these sections name."""
        run, wanted = self._run, {"env", *sections}
        files = [path for section, paths in self._user_files.items() if section in wanted for path in paths]
        modules = imported(*(thing for things in self._user_code.values() for thing in things))
        return Backend(run.workers, run.scheduler, run.scheduler_wait_seconds, tuple(files), modules)

    def need(self, store: Store, key: Key, *others: Store) -> Entry:
        """The entry, if it is current; otherwise an error that names the stage to run.

        If the entry's job failed, it gives the record of that, and a job that takes it as an input is skipped.
        """
        if key in store.failures and not self._changes(store.failures[key], others):
            return store.failures[key]
        if key not in store:
            reason = "is missing"
        elif changed := self._changes(store[key], others):
            reason = f"is stale: it was made with other {changed}"
        else:
            return store[key]
        raise HandrailError(
            f"{self.name} {store.folder.name} for {label(key)} {reason}. Run the {store.stage} stage first "
            f"(--pipelines {self.name} --tags {store.stage}), with the same --env and --params as this run."
        )

    def current(self, store: Store, *others: Store) -> dict[Key, Entry]:
        """The entries made with today's settings and code, from inputs that `others` still hold."""
        return {key: entry for key, entry in store.items() if not self._changes(entry, others)}

    def failed(self, *stores: Store) -> list[Entry]:
        """The records of the jobs that failed with today's settings and code; not of those that were then skipped."""
        records = (record for store in stores for record in store.failures.values())
        return [record for record in records if not (record.manifest["skipped"] or self._changes(record, stores))]

    def _changes(self, entry: Entry, others: Sequence[Store]) -> str:
        changed = [
            section if section.startswith(_CODE) else f"{self.name}.{section} settings, files or code"
            for section, digest in entry.origin.settings.items()
            if digest != self._signature(section)
        ]
        stored = {other.name: other.digest for store in others for other in store.values()}
        changed += [name for name, digest in entry.origin.inputs.items() if stored.get(name, digest) != digest]
        return ", ".join(changed)

    def _signature(self, section: str) -> str:
        if section.startswith(_CODE):
            return _code_digest(section.removeprefix(_CODE))
        value: Any = self.task
        for name in section.split("."):
            # A section that no longer exists matches nothing.
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if isinstance(value, BaseModel):
            # Work done on one simulator stays valid input for a stage that runs on the other.
            value = value.model_dump(mode="json", exclude={"simulator"})
        return digest([value, self._outside_files.get(section), fingerprint(*self._user_code.get(section, ()))])


class Plan(BasePlan):
    """Of a task with an environment."""

    task: TaskConfig

    def __init__(self, name: str, task: TaskConfig, run: RunConfig) -> None:
        super().__init__(name, task, run)
        self.methods = tuple(dict.fromkeys(task.methods if run.methods is None else run.methods))
        task.check_methods(self.methods, "methods")

    def tuning(self) -> "Plan":
        """The plan of the side branch, which has its own seeds."""
        methods = self.task.tuning.methods if self._run.methods is None else self._run.methods
        return Plan(
            self.name, self.task, self._run.model_copy(update={"seeds": self.task.tuning.seeds, "methods": methods})
        )

    def check(self) -> None:
        """Find now what would otherwise fail after long work: a file, an import, a missing violation signal."""
        try:
            self._signature("demonstrations")
            make_demonstrator(self.task)
            if not self.backend.scheduler:  # a cluster's workers may have cards that this machine lacks
                find_device(self.task.transformer.device)
            spec = make_env(self.task.env).spec
            for method in self.methods:
                if method in baselines(self.task):
                    raise HandrailError(f"{method} is a baseline of this task. Give your agent another name.")
                if needed := self.task.agent(method).unmet(spec):
                    raise HandrailError(f"{method} needs {needed}. Choose other methods for this task.")
            self._check_sizes(spec)
            if self.task.env.type == "gymnasium":
                with opened(self.task.env) as env:
                    Rollout(env, Uniform(), seed=0, purpose="check").run(steps=1)
            stress_episodes(self.task)
        except HandrailError as error:
            raise HandrailError(f"{self.name}: {error}") from error

    def _check_sizes(self, spec: TaskSpec) -> None:
        task, model = self.task, self.task.transformer
        cache = model.cache_bytes(1 if model.context == "auto" else model.context)
        methods = {name: task.method(name) for name in self.methods}
        agents = [(f"agents.{each.agent}", task.agent(name), bool(each.filter)) for name, each in methods.items()]
        for key, agent, filtered in [*agents, ("stress.adversary", task.stress.adversary, True)]:
            check_memory(key, agent.memory(spec) | {"rows or transformer.context": agent.rows * cache * filtered})

    @property
    def _simulator(self) -> str | None:
        return getattr(self.task.env, "simulator", None)

    @cached_property
    def _user_files(self) -> dict[str, list[Path]]:
        log, table = self.task.demonstrations.file, getattr(self.task.env, "patient_table", None)
        return {"demonstrations": log_files(log) if log else [], "env": [Path(table)] if table else []}

    @cached_property
    def _user_code(self) -> dict[str, list[Any]]:
        return user_code(self.task)
