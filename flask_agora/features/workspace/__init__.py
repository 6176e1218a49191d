"""A folder for each thread, and tools that work in it inside a sandbox."""

from flask_agora.config.workspace import WorkspaceLimits
from flask_agora.features.workspace.sandbox import Command, Outcome, Sandbox

__all__ = ["Command", "Outcome", "Sandbox", "WorkspaceLimits"]
