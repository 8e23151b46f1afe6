"""Every stage of a task that studies glucose logs, which has no environment to step."""

from handrail.pipelines.glucose_logs.pipeline import create_pipeline

__all__ = ["create_pipeline"]
