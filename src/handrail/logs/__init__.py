"""Readers of demonstration logs, and checks on what they hold."""
