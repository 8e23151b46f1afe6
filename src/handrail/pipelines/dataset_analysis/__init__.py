"""What the demonstrations hold, and what an agent learns from them alone."""

from handrail.pipelines.dataset_analysis.pipeline import create_pipeline

__all__ = ["create_pipeline"]
