"""The thesis's robot navigation tasks, on MuJoCo."""
