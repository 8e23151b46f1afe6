"""The three courses as a task."""

from handrail.core.protocols import Policy
from handrail.envs.point.demonstrator import Racer, RacerConfig
from handrail.envs.point.env import Point, PointConfig
from handrail.experiment.config import DemonstrationsConfig
from handrail.experiment.task import Task


class PointTask(Task):
    Env, Settings = Point, PointConfig
    view = "handrail.envs.point.view.PointView"
    collect_rows = 256

    class DemonstrationSettings(DemonstrationsConfig):
        driver: RacerConfig = RacerConfig()

    def demonstrator(self, *, collecting: bool) -> Policy:
        return Racer(self.source.driver, self.env)
