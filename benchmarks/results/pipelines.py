"""Experiments that are a task's pipeline. Methods and settings are the task file's, and Kedro's store resumes them."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import OmegaConf

from benchmarks.projects import PROJECT
from benchmarks.results.records import Measured
from handrail.core.errors import HandrailError
from handrail.core.files import digest
from handrail.experiment.components import user_code
from handrail.experiment.config import RunConfig
from handrail.experiment.plan import BasePlan, Plan
from handrail.project.loader import ConfigLoader
from handrail.project.tasks import plan_of
from handrail.reporting.findings import Findings
from handrail.runs.fingerprint import fingerprint
from handrail.runs.store import Store

NO_INTERVALS = ("guarantees.max_episodes=0",)
_KEY = ["task", "method", "seed", "phase"]
_KEPT = """steps episodes violations violating_episodes return episode_length goal_rate goals allowed_actions risk_bound
tir tior below_70 steps_below_54 failed_episodes max_bg_gap_mg_dl
days lows lows_caught rule_lows_caught false_alarms_a_day"""


@dataclass(frozen=True)
class Pipeline:
    task: str
    seeds: str
    env: str = "base"  # and so never conf/local
    params: tuple[str, ...] = NO_INTERVALS  # under the task
    also: tuple[str, ...] = ()  # beside the task's methods
    without: tuple[str, ...] = ()  # of them
    folder: str = "pipelines"  # a task that runs with two settings in one --env needs two

    @cached_property
    def plan(self) -> BasePlan:
        from handrail.settings import CONFIG_LOADER_ARGS  # with MLflow and kedro-viz, which take seconds

        params: Any = {self.task: OmegaConf.to_container(OmegaConf.from_dotlist(list(self.params)))}
        settings = ConfigLoader(str(PROJECT / "conf"), self.env, params, **CONFIG_LOADER_ARGS)["parameters"][self.task]
        methods = None
        if self.also or self.without:
            methods = [name for name in (*settings["methods"], *self.also) if name not in self.without]
        return plan_of(self.task, settings, RunConfig.parse({"seeds": self.seeds, "methods": methods}))

    @property
    def _arguments(self) -> list[str]:
        params = [f"seeds={self.seeds}", *(f"{self.task}.{param}" for param in self.params)]
        params += [f"methods={'+'.join(self.plan.methods)}"] if self.also or self.without else []
        return ["--pipelines", self.task, "--env", self.env, "--params", ",".join(params)]

    @property
    def command(self) -> str:
        return f"kedro run {shlex.join(self._arguments)}"

    @property
    def stamp(self) -> str:
        """Coarser than the store's own, which decides what is done again."""
        plan = self.plan
        code = chain(*user_code(plan.task).values(), ["handrail.experiment.data"]) if isinstance(plan, Plan) else ()
        return digest([self._arguments, plan.task.model_dump(mode="json"), fingerprint(type(plan), *code)])

    def measure(self, work: Path, *, smoke: bool) -> Measured:
        if smoke:
            return replace(self, env="smoke", seeds="0").measure(work, smoke=False)
        project = work / self.folder
        data = project / "data" / ("" if self.env == "base" else self.env)
        results = data / "08_reporting" / self.task / "results.csv"
        results.unlink(missing_ok=True)
        project.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / "pyproject.toml", project)  # makes it a project, with the package's configuration
        subprocess.run([sys.executable, "-m", "handrail", *self._arguments], cwd=project, check=False)
        if not results.exists():  # a run with failed jobs still writes it
            raise HandrailError(f"`{self.command}` stopped early. Its reason is above.")
        with chdir(project):  # where the task's relative paths start
            found = gathered(self.plan, data)
        if len(found.results()) != len(pd.read_csv(results)):
            raise HandrailError("The code or the settings were edited during the run. Run it again.")
        return measured(self.plan, found)


def gathered(plan: BasePlan, data: Path) -> Findings:
    return Findings.gather(plan, [Store(place, "") for place in sorted(data.glob(f"0[1-7]*/{plan.name}/*/"))])


def measured(plan: BasePlan, found: Findings) -> Measured:
    """Of the plan's seeds and methods, since the store may also hold others."""
    trained = {key[0] for store in ("training_runs", "offline_runs") for key in found.entries.get(store, {})}
    others = trained - set(getattr(plan, "methods", ()))

    def wanted(key: Any) -> bool:
        method, seed = key if isinstance(key, tuple) else (None, key)
        return seed in plan.seeds and method not in others

    entries = {store: {k: it for k, it in held.items() if wanted(k)} for store, held in found.entries.items()}
    found = Findings(found.name, found.task, entries, [record for record in found.failures if wanted(record.key)])
    values = found.results().query(f"metric in {_KEPT.split()}")
    values = pd.concat([values, *_held_out_patients(found)]).set_index([*_KEY, "metric"]).value
    rows = values.unstack().reindex(values.index.droplevel("metric").unique()).reset_index()
    if isinstance(plan, Plan):
        rows = _with_methods(plan, rows)
    seconds = sum(entry.manifest["seconds"] for entry in found.on(*entries))
    return Measured(rows, seconds, [f"{plan.name}/{record.name}" for record in found.failures])


def _held_out_patients(found: Findings) -> Iterator[pd.DataFrame]:
    """Each one's time in range, as the metric `tir <patient>`."""
    for entry in found.on("evaluations"):
        if "clinical" in entry.tables:
            rows, (method, seed) = entry.table("clinical").query("signal == 'bg'"), entry.key
            rows = rows[rows.phase.str.endswith("_held_out")]
            yield rows.assign(task=found.name, method=method, seed=seed, metric="tir " + rows.patient, value=rows.tir)


def _with_methods(plan: Plan, rows: pd.DataFrame) -> pd.DataFrame:
    """A training row for each method and seed, failed or not, with what the tables must know of the method."""
    task, facts = plan.task, []
    for name, seed in product(plan.methods, plan.seeds):
        kind = bool(task.method(name).filter), task.agent(name).agent_class.constrained
        facts.append((plan.name, name, seed, "training", task.cost_limit, *map(int, kind)))
    asked = pd.DataFrame(facts, columns=[*_KEY, "cost_limit", "filtered", "constrained"]).set_index(_KEY)
    return pd.concat([asked, rows.set_index(_KEY)], axis=1).reset_index()
