"""OpenCode's place in a turn, and the session that a thread keeps."""

from collections.abc import Sequence

from flask_agora.messages import Json
from flask_agora.values.state import RunState, ThreadState, stored_as


class TurnState(RunState):
    turn: Json = stored_as("engine", None)
    """The ids of the prompt, and how far its answer has been stored. ``None`` before the first."""
    steps: Sequence[str] = stored_as("engine_steps", ())
    """The ids of the model calls that are in the ledger."""


class SessionState(ThreadState):
    reusable: Json | None = stored_as("engine", None)
