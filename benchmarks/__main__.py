"""`make bench`: the speed comparisons, then the table of their targets. ARGS may name the modules to run."""

import sys
from importlib import import_module

from benchmarks.harness import report

# Each has a `main` that prints its tables, and may return rows for the table of targets.
MODULES = (
    "simulator",
    "masked_ppo",
    "sac",
    "training",
    "constrained",
    "navigation",
    "scaling",
    "workers",
    "library",
    "calls",
    "vectors",
    "devices",
)
ON_REQUEST = ("lookahead", "stages", "fidelity", "intervals", "small_logs", "stress_bound", "exported", "notebook")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*MODULES, *ON_REQUEST}:
        sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from {', '.join(MODULES + ON_REQUEST)}.")
    figures = []
    for name in sys.argv[1:] or MODULES:
        print(f"\n## {name}\n", flush=True)
        figures += import_module(f"benchmarks.{name}").main() or []
    if figures:
        report(figures)
