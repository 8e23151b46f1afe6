"""The work of each stage, as plain functions of a task's settings and a seed."""
