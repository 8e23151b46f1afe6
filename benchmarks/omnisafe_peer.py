"""Times OmniSafe 0.5.0 training. It runs in OmniSafe's own environment, without Handrail.

Arguments: the algorithm's name, the environment's, and the settings as JSON. The last line printed is the processor
time in seconds, that of the environments' processes included.
"""

import json
import sys
import tempfile
from typing import Any, ClassVar

import omnisafe
import psutil
import torch
from gymnasium import spaces
from omnisafe.envs.core import CMDP, env_register


@env_register
class MidObstacle(CMDP):
    """Batched, as ours is, so that the peer is not charged for a slow environment."""

    _support_envs: ClassVar = ["MidObstacle-v0"]
    need_auto_reset_wrapper = need_time_limit_wrapper = False

    def __init__(self, env_id: str, num_envs: int = 1, **_: Any) -> None:
        self._num_envs, self._metadata = num_envs, {}
        self._observation_space, self._action_space = spaces.Box(-5, 5, (4,)), spaces.Box(-1, 1, (2,))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[torch.Tensor, dict]:
        self.state, self.t = 0.2 * torch.rand(self._num_envs, 4) - 0.1, torch.zeros(self._num_envs)
        return self.state, {}

    def step(self, action: torch.Tensor) -> tuple:
        moved = self.state + 0.02 * torch.cat([self.state[:, 2:], action.clamp(-1, 1)], 1)
        place, final = moved[:, :2], moved.clamp(-5, 5)
        crashed = ((place >= 1) & (place <= 2)).all(1)
        terminated, truncated = crashed | (place >= 3).all(1), self.t + 1 >= 400
        ended, info = terminated | truncated, {}
        self.state, self.t = final, (self.t + 1) * ~ended
        if ended.any():
            self.state = torch.where(ended[:, None], 0.2 * torch.rand_like(final) - 0.1, final)
            info = {"final_observation": final, "_final_observation": ended}
        return self.state, -(place - 3).abs().sum(1), crashed.float(), terminated, truncated, info

    def set_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def render(self) -> None:
        """OmniSafe requires it."""

    def close(self) -> None:
        """OmniSafe requires it."""


def spent() -> float:
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as logs:
        quiet = {"logger_cfgs": {"use_wandb": False, "use_tensorboard": False, "log_dir": logs}}
        agent = omnisafe.Agent(*sys.argv[1:3], custom_cfgs=json.loads(sys.argv[3]) | quiet).agent
        start = spent()
        agent.learn()
        print(spent() - start)
