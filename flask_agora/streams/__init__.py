"""Carries events from a run to its readers: in memory, or through a log to other processes."""
