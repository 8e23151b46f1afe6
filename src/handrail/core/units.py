"""Units that both the simulators and the statistics count in."""

DAY_MINUTES = 1440
