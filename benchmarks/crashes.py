"""The crash drill: kill runs and their workers, fill the disk, and start runs at once. Arguments name parts to run.

After each blow it looks for damage, and in the end it compares every stored file, and results.csv, with those of an
undisturbed run. It needs Linux, and `unshare`, to mount a small disk and to hide the project from Dask's workers.
"""

import itertools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

from benchmarks.harness import print_table
from benchmarks.projects import KEDRO_RUN, digests, scratch_project
from benchmarks.servers import dask_cluster, wait_until
from handrail.core.files import file_digest
from handrail.learning.snapshot import Snapshot

TASK = "gridworld"
SETTINGS = f"seeds=0-1,methods=ppo_st,{TASK}.agents.ppo.steps=200000,checkpoint_seconds=0.2"
TRAINING = "06_*/*/training_runs/*/.checkpoints-*/[!.]*"
MOMENTS = {  # each is when a file like this first appears
    "MLflow's database is being created": "mlflow/.*.db",
    "an entry is being written": "0*/*/*/.new-*",
    "the Transformer is training": "06_*/*/weights/.checkpoints-*/[!.]*",
    "MLflow is storing a model": "mlflow/artifacts/models/*",
    "the agents are training": TRAINING,
    "one agent is stored": "06_*/*/training_runs/*/[01]",
    "the figures are being drawn": "08_*/*/figures/evaluation/*",
    "results.csv is written, and the report is not": "08_*/*/results.csv",
}
Row = tuple[str, str]


def start(folder: Path, *params: str, task: str = TASK, tags: str = "") -> subprocess.Popen:
    command = [*KEDRO_RUN, "--env", "smoke", "--pipelines", task, "--params", ",".join([SETTINGS, *params])]
    command += ["--tags", tags] * bool(tags)
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(run: subprocess.Popen) -> str:
    log = run.communicate()[1]
    require(run.returncode == 0, f"The run failed:\n{log}")
    return log


def require(held: object, otherwise: str) -> None:
    if not held:
        sys.exit(otherwise)


def await_file(folder: Path, pattern: str, run: subprocess.Popen) -> None:
    while not any(folder.glob(f"data/smoke/{pattern}")):
        if run.poll() is not None:
            sys.exit(f"The run ended before {pattern} was seen:\n{run.communicate()[1]}")
        time.sleep(0.003)


def kill(run: subprocess.Popen) -> None:
    """The driver alone. Its workers must follow by themselves."""
    children = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    left = psutil.wait_procs(children, timeout=20)[1]
    require(all(child.status() == psutil.STATUS_ZOMBIE for child in left), f"These outlived the run: {left}")
    run.communicate()


def inspect(folder: Path) -> str:
    """Opens everything that is saved, and stops at any damage."""
    root, entries = folder / "data" / "smoke", digests(folder, TASK)
    for manifest, held in entries.items():
        for name, digest in json.loads(held)[0].items():
            require(file_digest(folder / manifest.parent / name) == digest, f"{name} of {manifest} is damaged.")
    checkpoints = [Snapshot.load(path) for path in root.glob("0*/**/.checkpoints-*/[!.]*")]
    for path in root.glob("08_*/**/[!.]*.png"):
        with Image.open(path) as image:
            image.verify()
    for page in root.glob("08_*/*/report.html"):
        require(page.read_text().rstrip().endswith("</html>"), f"{page} is cut short.")
    for path in root.glob("mlflow/mlflow.db"):
        with closing(sqlite3.connect(path)) as database:
            require(database.execute("pragma integrity_check").fetchall() == [("ok",)], f"{path} is damaged.")
    return f"{len(entries)} entries and {len(checkpoints)} checkpoints, all whole"


def outcome(folder: Path) -> tuple[Any, ...]:
    inspect(folder)
    return digests(folder, TASK), (folder / "data/smoke/08_reporting" / TASK / "results.csv").read_bytes()


def killed_runs(folder: Path) -> Iterator[Row]:
    for moment, pattern in MOMENTS.items():
        await_file(folder, pattern, run := start(folder, "workers=2"))
        kill(run)
        yield f"`kill -9` of the run while {moment}", inspect(folder)
    finish(start(folder, "workers=2"))


def killed_process(folder: Path) -> Iterator[Row]:
    await_file(folder, TRAINING, run := start(folder, "workers=2"))
    next(child for child in psutil.Process(run.pid).children() if "Loky" in " ".join(child.cmdline())).kill()
    require("A worker died" in finish(run), "The worker's death went unnoticed.")
    yield "`kill -9` of a local worker, in training", "the run went on"


def killed_on_dask(folder: Path) -> Iterator[Row]:
    blind = "unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)
    with tempfile.TemporaryDirectory() as scratch, dask_cluster(Path(scratch)) as dask:
        workers, scheduler = dask.add_workers(2, blind), f"scheduler={dask.address}"

        def busy() -> int:
            return sum(dask.ask(lambda dask_worker: len(dask_worker.active_threads)).values())

        require(not any(dask.ask(lambda: os.listdir(folder)).values()), "The workers see the project.")
        await_file(folder, MOMENTS["the Transformer is training"], run := start(folder, scheduler))
        kill(run)
        wait_until(lambda: not busy())
        yield "`kill -9` of the run, on Dask", inspect(folder)
        await_file(folder, TRAINING, run := start(folder, scheduler))
        workers[0].kill()
        require("A worker died" in finish(run), "The worker's death went unnoticed.")
        yield "`kill -9` of a Dask worker, in training", "the run went on"


def full_disk(folder: Path) -> Iterator[Row]:
    (disk := folder / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", disk], check=True)
    for size in itertools.count(400, 1500):
        subprocess.run(["mount", "-o", f"remount,size={size}k", disk], check=True)
        log = (run := start(folder, "workers=1")).communicate()[1]
        if run.returncode == 0:
            return
        require("Error: The disk" in log and "Traceback" not in log, f"At {size} kB:\n{log}")
        yield f"A disk of {size:,} kB fills", f"said so; {inspect(folder)}"


def at_once(folder: Path) -> Iterator[Row]:
    early = "safe_data,transformer_training,calibration"
    other = start(folder, "workers=1", f"{TASK}.demonstrations.count=50", tags=early)
    wait_until(lambda: any(folder.glob("data/smoke/.locks/*")))
    runs = other, start(folder, "workers=1"), start(folder, "workers=1", task="gridworld_observed", tags=early)
    require("waiting for another run" in "".join(map(finish, runs)), "The runs did not meet.")
    yield "Three runs at once: two of one task with different settings, and one of another", inspect(folder)


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part for part in (full_disk, killed_runs, killed_process, killed_on_dask, at_once)
}


def drill(names: list[str]) -> Iterator[Row]:
    with scratch_project() as folder:
        finish(start(folder, "workers=1"))
        expected, faults = outcome(folder), []
    for name in names:
        with scratch_project() as folder:
            try:
                yield from PARTS[name](folder)
                require(outcome(folder) == expected, "The results differ from the undisturbed run's.")
                yield "In the end", f"**the undisturbed run's {len(expected[0])} entries and results.csv**"
            except SystemExit as fault:
                faults.append(f"{name}: {fault}")
                yield f"**{name} failed**", str(fault).splitlines()[0]
                print(fault, file=sys.stderr, flush=True)
            if (folder / "data").is_mount():
                subprocess.run(["umount", folder / "data"], check=True)
    require(not faults, f"{len(faults)} of the parts failed.")


if __name__ == "__main__":
    if sys.argv[1:2] != ["--unshared"]:  # mounts of its own, which need no root and end with it
        os.execvp(
            "unshare", ["unshare", "-rm", sys.executable, "-m", "benchmarks.crashes", "--unshared", *sys.argv[1:]]
        )
    print_table(["Blow", "Afterwards"], drill(sys.argv[2:] or list(PARTS)))
