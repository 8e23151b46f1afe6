"""Runs of the command line on a copy of conf/, so that stored results are neither used nor touched."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

PROJECT = Path(__file__).parents[1]
KEDRO_RUN = (sys.executable, "-m", "kedro", "run")


@contextmanager
def scratch_project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(PROJECT / "conf", folder / "conf", ignore=shutil.ignore_patterns("local"))
        (folder / "conf" / "local").mkdir()
        shutil.copy(PROJECT / "pyproject.toml", folder)
        (folder / "src").mkdir()  # Kedro wants one, and the package is installed
        yield folder


def timed_run(folder: Path, arguments: Sequence[str]) -> float:
    """Seconds by the clock."""
    start = time.perf_counter()
    subprocess.run([*KEDRO_RUN, *arguments], cwd=folder, stdout=sys.stderr, check=True)
    return time.perf_counter() - start


def digests(folder: Path, task: str) -> dict[Path, str]:
    """By the place of each of a task's entries: the digests of its files, and its metrics."""
    manifests = {path: json.loads(path.read_text()) for path in folder.glob(f"data/**/{task}/**/[0-9]*/manifest.json")}
    return {path.relative_to(folder): json.dumps([held["files"], held["metrics"]]) for path, held in manifests.items()}
