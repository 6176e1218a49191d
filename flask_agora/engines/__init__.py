"""Engines run a turn in place of the built-in loop."""
