"""Drives a run: send, step, call, execute, stop and recover."""
