"""`make bench`: every speed comparison, in one run on one thread."""

from importlib import import_module

for name in ("simulator", "training", "constrained", "library"):
    print(f"\n## {name}\n", flush=True)
    import_module(f"benchmarks.{name}").main()
