"""The threshold, which turns weights into a finished filter."""

from handrail.pipelines.calibration.pipeline import create_pipeline

__all__ = ["create_pipeline"]
