"""How many threads the code at hand may use. Results must not depend on it; torch and BLAS stay on one."""

from contextvars import ContextVar

import joblib

granted: ContextVar[int] = ContextVar("granted")  # set by the fan-out, for each job


def available() -> int:
    """In a job, the cores divided among the jobs that run at once, or one on a Dask worker. Elsewhere, all cores."""
    return granted.get(0) or joblib.cpu_count()
