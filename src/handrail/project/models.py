"""Filters and policies as MLflow models. Each holds its safetensors file and names this module: nothing is pickled."""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import Model
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS, MLFLOW_RUN_NOTE

from handrail import __version__
from handrail.core.demonstrations import Demonstrations
from handrail.core.gate import Gate
from handrail.core.protocols import Moment
from handrail.core.trajectories import numbered
from handrail.filters.base import load
from handrail.learning.policy import OTHER_POLICY, POLICIES, StoredPolicy
from handrail.logs.read import read_demonstrations

POLICY_FILES = (*POLICIES.built_in, OTHER_POLICY)
# Not Handrail itself: it is on no package index, where its name would find nothing or a stranger's code.
_REQUIREMENTS = (
    "mlflow",
    "daqp",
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


def register(file: Path, name: str, run_id: str, seed: int, *, label: str, summary: str, details: str) -> str:
    """Log a policy's or a filter's file to a run, as a version of the model `name`. Returns the logged model's id.

    `label` names the logged model. `summary` describes every version, and `details` this one.
    """
    client = mlflow.MlflowClient()
    logged = Model.log(
        None,
        mlflow.pyfunc,
        run_id=run_id,
        name=re.sub(r"[^\w-]", "-", label),
        tags={MLFLOW_RUN_NOTE: details},
        loader_module=__name__,
        data_path=str(file),
        pip_requirements=_pinned(),
        metadata={"handrail": __version__},
    )
    if not (found := client.search_registered_models(f'name = "{name}"')):
        client.create_registered_model(name, description=summary)
    elif not found[0].description:
        client.update_registered_model(name, summary)
    source, model_id = logged.model_uri, logged.model_id
    made = client.create_model_version(name, source, run_id, {"seed": seed}, description=details, model_id=model_id)
    # The UI finds a model's versions by this tag, which only a server sets by itself.
    link = json.dumps([{"name": name, "version": str(made.version)}])
    client.set_logged_model_tags(model_id, {MLFLOW_MODEL_VERSIONS: link})
    return model_id


@cache
def _pinned() -> list[str]:
    return [f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS]


@dataclass(frozen=True)
class Predictor:
    model: Any

    def get_raw_model(self) -> Any:
        return self.model

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """For each row of a demonstration table: the filter's mask, or the policy's action."""
        # Unsafe steps get an answer too.
        steps = read_demonstrations(table.reset_index(drop=True), columns={"unsafe": None}, endings="safe")
        if isinstance(self.model, StoredPolicy):
            action = self.model.predict(steps)
            answer = pd.DataFrame(action).add_prefix("action_") if action.ndim > 1 else pd.DataFrame({"action": action})
        elif hasattr(self.model, "decisions") and not self.model.actions.is_whole_box:  # for a whole log at once
            verdict = self.model.decisions(steps)
            answer = pd.DataFrame(verdict.allowed).add_prefix("allowed_")
            answer = answer.assign(fallback=verdict.fallback, unfamiliar=verdict.unfamiliar)
        else:
            answer = _replayed(self.model, steps)
        assert steps.source_row is not None
        return answer.iloc[steps.source_row.argsort()].set_axis(table.index)  # reading sorts by episode and step


def _replayed(model: Any, steps: Demonstrations) -> pd.DataFrame:
    """A frozen filter's verdict at each logged step and, on a Box, what it makes of the logged action."""
    steps, actions, rows = steps.check(model.observations, model.actions, annotations=False), model.actions, []
    taken = steps.action if actions.edges else actions.index(steps.action)
    for at, index in enumerate(actions.index(steps.action)):
        if not steps.position[at]:
            gate, moment = Gate(model, None, actions, 1), Moment.idle(model.observations, actions, 1)
        moment.obs[0], moment.t[0], moment.live[0] = steps.obs[at], steps.step[at], True
        gate.mask(moment)
        delivery = gate.deliver(moment, taken[at, None])
        rows.append([column[0].copy() for column in (*delivery.verdict, delivery.action)])
        moment.advance(index, taken[at, None])
    allowed, fallback, unfamiliar, points = map(np.array, zip(*rows, strict=True))
    answer = pd.DataFrame(allowed).add_prefix("allowed_").assign(fallback=fallback, unfamiliar=unfamiliar)
    return answer.assign(**numbered("action", points)) if actions.edges else answer


def _load_pyfunc(path: str) -> Predictor:
    """What `mlflow.pyfunc.load_model` calls."""
    file = Path(path)
    return Predictor((StoredPolicy.load if file.name in POLICY_FILES else load)(file.parent))
