"""Each policy on unseen episodes, and the results of every stage in one place."""

from handrail.pipelines.evaluation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
