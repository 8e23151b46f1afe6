"""A grid with traps, one of which moves."""
