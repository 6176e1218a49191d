"""OpenCode as an engine."""

from flask_agora.engines.opencode.engine import OpenCode

__all__ = ["OpenCode"]
