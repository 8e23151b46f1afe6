"""The filter under drivers that do not care for safety, or that work against it."""

from handrail.pipelines.stress_test.pipeline import create_pipeline

__all__ = ["create_pipeline"]
