"""The nodes of each stage. A node has its store do the stage's jobs, whose work is in `experiment`."""
