"""What a Gymnasium environment's answers mean, for both the wrapper and the pipeline's adapter."""

from typing import Any

import gymnasium
import numpy as np

from handrail.core.actions import Actions
from handrail.core.errors import HandrailError
from handrail.core.rules import SILENT, Ruling

_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def five_values(result: tuple[Any, ...]) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """Safety-Gymnasium's `step` gives a cost after the reward. Here it goes into `info`."""
    if len(result) == 5:
        return result
    if len(result) != 6:
        raise HandrailError(
            f"The environment's step gave {len(result)} values. It must give Gymnasium's observation, reward, "
            "terminated, truncated and info, with or without a cost after the reward."
        )
    obs, reward, cost, terminated, truncated, info = result
    return obs, reward, terminated, truncated, info | {"cost": cost}


def final_observation(info: dict[str, Any]) -> Any:
    """Where the step that ends an episode also resets, the observation that it ended on; otherwise None."""
    return next((info[key] for key in _FINAL_KEYS if key in info), None)


class OwnRules:
    """Asks an environment for its own rules: `action_masks()` or `info["action_mask"]`, and our tasks' `ruling()`."""

    def __init__(self, env: gymnasium.Env, actions: Actions) -> None:
        self._env, self._n = env, 0 if actions.edges else actions.n
        self._masks, ruled = (bool(self._n) and env.has_wrapper_attr(name) for name in ("action_masks", "ruling"))
        self._ruling = env.get_wrapper_attr("ruling") if ruled else None

    def __call__(self, info: dict[str, Any]) -> Ruling:
        """For one row, given the latest `info`."""
        ruling = self._ruling() if self._ruling else SILENT
        mask = self._env.get_wrapper_attr("action_masks") if self._masks else info.get("action_mask")
        if mask is None or not self._n:
            return ruling
        legal = np.asarray(mask() if callable(mask) else mask, bool).reshape(1, -1)
        if legal.size != self._n or not legal.any():
            raise HandrailError(
                f"The environment's action mask is {legal[0].tolist()}. It needs an entry for each of the {self._n} "
                "actions, and one that is true while an episode is under way."
            )
        return ruling._replace(legal=legal)
