"""The Safety Transformer."""
