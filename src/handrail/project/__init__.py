"""The Kedro layer around the pipelines: datasets, hooks, tracking and the command line."""
