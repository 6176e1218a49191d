"""Executes approved calls."""
