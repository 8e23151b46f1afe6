"""For the processes that are Handrail's own: a pipeline's run, and its workers."""

import atexit
import gc


def collect_seldom() -> None:
    """Torch, MLflow and Kedro import a million objects that live to the end.

    Searching them for cycles, again and again and once more at exit, took over a third of a short run.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
