"""Safe demonstrations, from a scripted demonstrator or from the user's log."""

from handrail.pipelines.safe_data.pipeline import create_pipeline

__all__ = ["create_pipeline"]
