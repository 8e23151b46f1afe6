"""The constrained methods under other cost limits. A side branch, outside the default run."""

from handrail.pipelines.sweep.pipeline import create_pipeline

__all__ = ["create_pipeline"]
