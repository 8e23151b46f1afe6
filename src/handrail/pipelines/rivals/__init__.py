"""Simpler filters on the same demonstrations. A side branch, outside the default run."""

from handrail.pipelines.rivals.pipeline import create_pipeline

__all__ = ["create_pipeline"]
