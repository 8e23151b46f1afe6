"""What holds for every task in the registry."""

import subprocess
import sys

import pytest

from handrail.envs import TASKS
from handrail.envs.glucose_logs.pipeline import LogsPlan
from handrail.experiment import agents, data, filtering, guarantees
from handrail.experiment.components import user_code
from handrail.experiment.config import TaskConfig
from handrail.experiment.plan import Plan
from handrail.project.tasks import plan_class
from handrail.runs.fingerprint import imported

FOLDERS = {name: {name} for name in ("gridworld", "glucose", "point", "navigation")} | {
    "glucose_cohort": {"cohort", "glucose"}
}


def tasks_among(modules):
    return {name.split(".")[2] for name in modules if name.startswith("handrail.envs.")} - {"registered"}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_tasks_jobs_depend_on_its_own_code_and_on_no_figure_and_its_figures_on_no_other_task(name):
    task = TaskConfig.parse({"env": {"type": name}})
    modules = imported(*user_code(task)["env"], agents, data, filtering, guarantees)
    assert tasks_among(modules) == FOLDERS[name]
    assert (
        TASKS[name].Env.__module__ in modules and type(task.kind.demonstrator(collecting=False)).__module__ in modules
    )
    assert not [module for module in modules if module.endswith((".view", ".plan", ".store")) or "reporting" in module]
    assert tasks_among(imported(task.view.partition(":")[0])) == FOLDERS[name]


def test_a_registered_id_used_as_a_gymnasium_task_is_watched_for_edits():
    env = {"id": "handrail/Gridworld-v0", "horizon": 5, "violation": {"info_key": "cost"}}
    task = TaskConfig.parse({"env": env, "demonstrations": {"file": "log.csv"}})
    assert tasks_among(imported(*user_code(task)["env"])) == {"external", "gridworld"}


def test_making_one_environment_loads_no_other_task_and_nothing_heavy():
    script = "import sys, gymnasium, handrail; gymnasium.make('handrail/Gridworld-v0').reset(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert tasks_among(modules) == {"gridworld"} and not {"torch", "matplotlib"} & set(modules)


def test_a_study_is_known_by_its_sections():
    assert plan_class({"logs", "align"}) is plan_class({"simulated"}) is LogsPlan
    assert plan_class({"env", "logs"}) is plan_class({"methods"}) is Plan
