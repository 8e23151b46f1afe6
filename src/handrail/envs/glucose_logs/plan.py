"""The plan of a task that studies glucose logs."""

from functools import cached_property
from pathlib import Path

from handrail.envs.glucose_logs.config import LogsConfig
from handrail.experiment.plan import BasePlan


class LogsPlan(BasePlan):
    task: LogsConfig

    @property
    def _simulator(self) -> str | None:
        return None if self.task.logs else "handrail"

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        logs, table = self.task.logs, self.task.simulated and self.task.simulated.patient_table
        return {"logs": logs.files()} if logs else {"simulated": [Path(table)] if table else []}
