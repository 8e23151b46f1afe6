"""Learning agents and fixed drivers."""
