"""Filters and policies as MLflow models. Each holds its safetensors file and names this module: nothing is pickled."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import mlflow
import pandas as pd

from handrail import __version__
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.learning.policy import OTHER_POLICY, StoredPolicy
from handrail.logs.read import read_demonstrations

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo

POLICIES = ("policy.safetensors", "gaussian_policy.safetensors", OTHER_POLICY)
# Not Handrail itself: it is on no package index, where its name would find nothing or a stranger's code.
_REQUIREMENTS = (
    "mlflow",
    "gymnasium",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "threadpoolctl",
    "torch",
    "tqdm",
)


def log(folder: Path) -> "ModelInfo":
    """Log the policy or the filter in `folder` to the active run."""
    file = next(folder / name for name in (*POLICIES, SafetyTransformer.FILE) if (folder / name).exists())
    return mlflow.pyfunc.log_model(
        name=file.stem,
        loader_module=__name__,
        data_path=str(file),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS],
        metadata={"handrail": __version__},
    )


@dataclass(frozen=True)
class Predictor:
    model: SafetyTransformer | StoredPolicy

    def get_raw_model(self) -> SafetyTransformer | StoredPolicy:
        return self.model

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """For each row of a demonstration table: the filter's mask, or the policy's action."""
        # Unsafe steps get an answer too.
        steps = read_demonstrations(table.reset_index(drop=True), columns={"unsafe": None}, endings="safe")
        if isinstance(self.model, StoredPolicy):
            action = self.model.predict(steps)
            answer = pd.DataFrame(action).add_prefix("action_") if action.ndim > 1 else pd.DataFrame({"action": action})
        else:
            verdict = self.model.decisions(steps)
            answer = pd.DataFrame(verdict.allowed).add_prefix("allowed_")
            answer = answer.assign(fallback=verdict.fallback, unfamiliar=verdict.unfamiliar)
        assert steps.source_row is not None
        return answer.iloc[steps.source_row.argsort()].set_axis(table.index)  # reading sorts by episode and step


def _load_pyfunc(path: str) -> Predictor:
    """What `mlflow.pyfunc.load_model` calls."""
    file = Path(path)
    return Predictor((StoredPolicy if file.name in POLICIES else SafetyTransformer).load(file.parent))
