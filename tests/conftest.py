import gc
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from handrail.core.garbage import collect_seldom
from handrail.runs import fingerprint

ROOT = Path(__file__).parents[1]
EXAMPLE_MODULES = [path.stem for path in ROOT.glob("examples/*/*.py")]
QUICK_FOLDERS = {"core", "evaluation", "glucose_logs", "learning", "logs"}

os.environ["DO_NOT_TRACK"] = "1"  # a test may import MLflow before it loads the project's settings
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
collect_seldom()
# A job that uses a test's own class is fingerprinted with all that the test imports: through these, thousands of files.
fingerprint._LIBRARIES |= {"pytest", "hypothesis", "psutil", "pydsmc", "sb3_contrib"}


def pytest_collection_modifyitems(items):
    """Quick files last, so that the processes end together. Otherwise by their number of tests, as xdist would."""
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.parent.name in QUICK_FOLDERS, -counts[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # all that the tests import


@pytest.fixture(scope="session")
def smoke_project(tmp_path_factory, worker_id):
    """A project folder in which `kedro run --env smoke` has finished. It is shared: copy it before changing it."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent  # by pytest-xdist's processes, of which the first runs it
    project, finished = shared / "smoke_project", shared / "smoke_finished"
    with FileLock(shared / "smoke.lock"):
        if not finished.exists():
            run_smoke(project)
            finished.touch()
    return project


def run_smoke(project):
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(ROOT / "conf", project / "conf", ignore=shutil.ignore_patterns("local"))
    (project / "conf" / "local").mkdir()
    (project / "src").mkdir()
    for name in ("pyproject.toml", ".telemetry"):
        shutil.copy(ROOT / name, project)
    run = subprocess.run(
        [sys.executable, "-m", "kedro", "run", "--env", "smoke", "--params", "workers=2"],
        cwd=project,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.fixture(autouse=True)
def import_path_restored(monkeypatch):
    """Each session adds its project's folder."""
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.fixture(autouse=True)
def examples_imported_afresh():
    """Some tests import an example where it lies, and others a copy of it that they edit."""
    for name in EXAMPLE_MODULES:
        sys.modules.pop(name, None)
