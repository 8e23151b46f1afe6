"""Runs that are kept in a CSV file. Apart from the harness, whose imports would make them depend on every filter."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd


def resumed(file: Path, run: Callable[..., dict[str, Any]], keys: Iterable[tuple]) -> pd.DataFrame:
    """All rows of the CSV file, once it has `run(*key)` for each key. A row begins with its key."""
    file.parent.mkdir(parents=True, exist_ok=True)
    for key in keys:
        done = pd.read_csv(file, keep_default_na=False).iloc[:, : len(key)].to_numpy().tolist() if file.exists() else []
        if list(key) not in done:
            row = pd.DataFrame([run(*key)])
            row.to_csv(file, mode="a", header=not file.exists(), index=False)
    return pd.read_csv(file)
