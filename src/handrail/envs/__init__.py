"""Batched environments, and adapters to and from Gymnasium."""
