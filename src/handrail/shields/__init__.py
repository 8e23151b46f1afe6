"""What decides which actions an agent may take."""
