"""A search for each method's settings. A side branch, with its own seeds and their own filters."""

from handrail.pipelines.tuning.pipeline import create_pipeline

__all__ = ["create_pipeline"]
