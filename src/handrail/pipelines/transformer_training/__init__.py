"""The Safety Transformer's weights."""

from handrail.pipelines.transformer_training.pipeline import create_pipeline

__all__ = ["create_pipeline"]
