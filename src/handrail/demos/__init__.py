"""Safe demonstrations: scripted ones, users' logs, and checks on both."""
