"""A real Dask cluster and a real MLflow server on 127.0.0.1, each process in an empty folder of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client

_LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_until(ready: Callable[[], Any], seconds: float = 300) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := ready()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s in vain.")
        time.sleep(0.02)
    return found


@contextmanager
def _processes(folder: Path) -> Iterator[Callable[..., subprocess.Popen]]:
    """Gives a function that starts a command. Each is killed at the end, with its children."""
    started: list[subprocess.Popen] = []

    def start(*command: str, **variables: str) -> subprocess.Popen:
        own = Path(tempfile.mkdtemp(dir=folder))
        with own.with_suffix(".log").open("w") as log:
            options: dict[str, Any] = {"stdout": log, "stderr": log, "env": os.environ | variables}
            started.append(subprocess.Popen(command, cwd=own, start_new_session=True, **options))
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


class Dask:
    def __init__(self, folder: Path, start: Callable[..., subprocess.Popen]) -> None:
        self._start, file = start, folder / "scheduler.json"
        options = "--port", "0", "--scheduler-file", str(file), *_LOCAL
        self.scheduler = start(sys.executable, "-m", "distributed.cli.dask_scheduler", *options)
        self.address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]

    def add_workers(self, count: int, prefix: Sequence[str] = (), **variables: str) -> list[subprocess.Popen]:
        """No nanny restarts one that is killed. `prefix` is a command to start each under."""
        options = self.address, "--nthreads", "1", "--no-nanny", "--local-directory", ".", *_LOCAL
        command = *prefix, sys.executable, "-P", "-m", "distributed.cli.dask_worker", *options
        added = [self._start(*command, **variables) for _ in range(count)]
        wait_until(lambda: {worker.pid for worker in added} <= set(self.ask(os.getpid).values()))
        return added

    def ask(self, question: Callable[..., Any]) -> dict[str, Any]:
        """Each worker's answer."""
        with Client(self.address, set_as_default=False) as client:
            return client.run(question, on_error="ignore")


@contextmanager
def dask_cluster(folder: Path) -> Iterator[Dask]:
    """With no worker yet."""
    with _processes(folder) as start:
        yield Dask(folder, start)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def mlflow_server(folder: Path) -> Iterator[str]:
    """Gives its address. It keeps the artifacts too, so a run needs none of its folders."""
    port = free_port()

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = "--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"
    quiet = {"DO_NOT_TRACK": "1", "MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with _processes(folder) as start:
        start(sys.executable, "-m", "mlflow", "server", *options, **quiet)
        wait_until(listening)
        yield f"http://127.0.0.1:{port}"
