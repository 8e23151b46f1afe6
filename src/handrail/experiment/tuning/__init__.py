"""Searching for an agent's settings with Optuna: a side branch, with seeds of its own."""
