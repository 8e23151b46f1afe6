"""The navigation scenes as a task."""

import pandas as pd

from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import BatchEnv, Policy
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.demonstrator import Pilot, PilotConfig
from handrail.envs.navigation.env import Navigation
from handrail.experiment.collect import generate
from handrail.experiment.config import DemonstrationsConfig
from handrail.experiment.task import Task


class NavigationTask(Task):
    Env, Settings = Navigation, NavigationConfig
    view = "handrail.envs.navigation.view.NavigationView"
    collect_rows, play_rows, shard_steps = 32, 256, 100_000  # a kept episode takes 2 MB

    class DemonstrationSettings(DemonstrationsConfig):
        pilot: PilotConfig = PilotConfig()

    def demonstrator(self, *, collecting: bool) -> Policy:
        return Pilot(self.source.pilot, self.env)

    def collect(self, env: BatchEnv, demonstrator: Policy, seed: int) -> tuple[Demonstrations, pd.DataFrame]:
        shown = None if self.source.policy else self.source.pilot.shows
        return generate(env, demonstrator, None, self.source.count, seed, shown)
