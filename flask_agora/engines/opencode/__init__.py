"""OpenCode as an engine."""
