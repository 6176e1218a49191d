"""A folder for each thread, and tools that work in it inside a sandbox."""

from flask_agora.features.workspace.sandbox import Command, Outcome, Sandbox
from flask_agora.features.workspace.settings import WorkspaceLimits

__all__ = ["Command", "Outcome", "Sandbox", "WorkspaceLimits"]
