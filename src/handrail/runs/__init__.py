"""The job engine: the store, fingerprints, and the one fan-out. It knows no task, filter or agent."""
