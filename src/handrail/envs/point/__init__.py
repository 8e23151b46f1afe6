"""A point mass on three courses."""
