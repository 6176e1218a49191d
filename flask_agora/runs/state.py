"""The core's own keys in the JSON of runs, threads and calls."""

from collections.abc import Sequence
from typing import Any

from flask_agora.messages import Json
from flask_agora.values.records import Call, Mode, Run
from flask_agora.values.state import UNSET, CallState, RunInput, RunState, stored_as


class SendInput(RunInput):
    page_context: Any = None
    digest: str | None = None
    """Of the text as it was sent, to tell a repeat from another message with the same key."""
    approval_mode: Mode | None = None
    from_code: bool = False
    """Code described the actor, whom no request vouches for."""
    has_overrides: bool = False


class Lineage(RunInput):
    """Set on a run that another run started."""

    chain: Sequence[str] = ()
    """The agents from the user's down to this one."""
    stream: Sequence[str] | None = None
    """The thread and the run whose stream carries its events, if its parent waits for it."""


def stream_of(run: Run) -> tuple[str, str]:
    thread_id, run_id = Lineage(run).stream or (run.thread_id, run.id)
    return thread_id, run_id


def is_awaited(run: Run) -> bool:
    """Whether it is a child that speaks in its parent's stream."""
    return Lineage(run).stream is not None


class Progress(RunState):
    message: Json | None = None
    """The user's message, until the run starts."""
    has_context: bool = False
    open_step: bool = False
    """The latest step has calls whose results are not yet in the transcript."""
    given_steps: int = 0
    """Steps that a feature took instead of the model."""
    finished: bool = False
    """The run completes when its step closes."""
    output: Any = UNSET
    """A result beside its text."""
    has_approvals: bool = stored_as("asked", False)
    has_children: bool = stored_as("delegated", False)
    superseded: bool = False
    """It was stopped by the user's next message."""


class CallProgress(CallState):
    key: str | None = None
    """Its idempotency key, which becomes the id of its approval. Older calls use their own id."""
    metadata: Json | None = None
    cap: int | None = None
    """How many characters of the result the model sees, if the tool has a limit of its own."""
    read: bool = False
    """It was started as a read, outside any transaction."""
    late: bool = False
    """Its result came after it was given up as unknown."""


def metadata_of(call: Call) -> Json:
    """Stored with the result, and sent to the client but not to the model."""
    progress = CallProgress(call)
    if progress.metadata is None:
        progress.metadata = {}
    return progress.metadata
