"""Agents that learn by acting, with and without the filter."""

from handrail.pipelines.rl_training.pipeline import create_pipeline

__all__ = ["create_pipeline"]
