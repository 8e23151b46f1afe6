"""Run the experiments behind the manual's figures, and write their tables. Stop it at any time: a rerun goes on."""

import argparse
import logging
import platform
import re
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from benchmarks.projects import PROJECT
from benchmarks.results import manual
from benchmarks.results.experiments import EXPERIMENTS, Experiment
from benchmarks.results.modules import Timed
from benchmarks.results.records import Record
from handrail.core.errors import HandrailError, unknown


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return names[0] if names else platform.machine()


def run(experiment: Experiment, work: Path, root: Path, *, smoke: bool = False) -> list[str]:
    """Record it under `root`, and return its failed jobs. If it raises, the old record stays."""
    if experiment.needs and not experiment.needs.exists():
        raise HandrailError(f"It needs files in {experiment.needs}: see docs/results/.")
    rows, seconds, failed = zip(*(source.measure(work, smoke=smoke) for source in experiment.sources), strict=True)
    failed = [name for some in failed for name in some]
    record = Record(pd.concat(rows, ignore_index=True), experiment.stamp, processor(), round(sum(seconds)), failed)
    record.save(manual.data_of(work), experiment.name)
    manual.blocks(work, [experiment])  # a record whose tables cannot be made would stop every other's
    record.save(manual.data_of(root), experiment.name)
    return failed


def run_all(
    chosen: Sequence[Experiment], known: Sequence[Experiment], work: Path, root: Path, *, smoke: bool = False
) -> dict[str, str]:
    """One after another, so that a timing has the machine to itself. Returns what went wrong, by experiment."""
    faults = {}
    for experiment in chosen:
        print(f"\n## {experiment.name}\n", flush=True)
        try:
            if failed := run(experiment, work, root, smoke=smoke):
                faults[experiment.name] = f"Its tables lack {', '.join(failed)}."
            manual.write(root, known)
        except Exception as error:
            if not isinstance(error, HandrailError):
                traceback.print_exc()
            faults[experiment.name] = f"Its tables are as they were. {error}"
    return faults


def state(experiment: Experiment, root: Path) -> str:
    if not (record := Record.load(manual.data_of(root), experiment.name)):
        return "not run"
    age = "current" if record.stamp == experiment.stamp else "made with other code or settings"
    return f"{age}, {manual.cost(record)}" + f", {len(record.failed)} failed" * bool(record.failed)


def main() -> None:
    parser = argparse.ArgumentParser("make results", description=__doc__)
    parser.add_argument("names", nargs="*", help="experiments; by default all")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="show each one's state, last cost and commands")
    instead.add_argument("--tables", action="store_true", help="only write the tables again, from the kept rows")
    instead.add_argument("--smoke", action="store_true", help="try all but timings briefly, on a copy of the manual")
    asked, by_name = parser.parse_args(), {experiment.name: experiment for experiment in EXPERIMENTS}
    for name in asked.names:
        if name not in by_name:
            parser.error(unknown("experiment", name, by_name))
    chosen = [by_name[name] for name in asked.names or by_name]
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("handrail.runs").setLevel(logging.INFO)
    torch.set_num_threads(1)
    work, root = PROJECT / "data" / ("results_smoke" if asked.smoke else "results"), PROJECT
    if asked.list:
        for experiment in chosen:
            commands = (source.command for source in experiment.sources)
            print(f"{experiment.name}: {state(experiment, root)}", *commands, sep="\n    ")
        return
    if asked.tables:
        return manual.write(root, EXPERIMENTS)
    if asked.smoke:
        root, chosen = work / "manual", [each for each in chosen if not isinstance(each.sources[0], Timed)]
        shutil.copytree(PROJECT / "docs", root / "docs", ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    faults = run_all(chosen, EXPERIMENTS, work, root, smoke=asked.smoke)
    print(f"\n{len(chosen) - len(faults)} of {len(chosen)} experiments are whole. See {root / 'docs' / 'results'}.")
    sys.exit("\n".join(f"{name}: {fault}" for name, fault in faults.items()) or None)


if __name__ == "__main__":
    main()
