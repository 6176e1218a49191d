"""Carries events from a run to its readers: from memory here, through a log elsewhere."""
