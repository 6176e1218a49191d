"""OpenCode's own tools. Each has a stand-in: an action that lets the waiting call go ahead."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from flask_agora.engines.opencode.client import OpenCodeClient
from flask_agora.engines.opencode.state import TurnState
from flask_agora.engines.opencode.turn import follow_turn
from flask_agora.engines.opencode.updates import Permission, ToolCall, Update
from flask_agora.host.arguments import Valid
from flask_agora.host.tools import Tool
from flask_agora.messages import Json
from flask_agora.runs.globals import current_call, current_run
from flask_agora.values.errors import OutcomeUnknown, RunFailure, ToolError

PREFIX = "opencode__"
OWN_TOOLS = {"edit": ("edit", "write", "apply_patch"), "read": ("read",)}
"""The permissions that can be granted, and the tools that each brings.

Not ``bash``: it runs some commands, such as ``> file``, without asking.
"""

_GONE = "Not run: the engine no longer waits for this call."


class _AnyArguments:
    """OpenCode has validated them."""

    @property
    def schema(self) -> Json:
        return {"type": "object"}

    def validate(self, given: Any) -> Valid:
        return Valid({"arguments": given}, given)


def stand_in(name: str, connect: Callable[[str], OpenCodeClient]) -> Tool:
    def let_run(arguments: Json) -> str:
        turn = TurnState(current_run.record).turn
        with (
            closing(connect(current_run.thread_id)) as client,
            closing(follow_turn(client, turn["session"], turn["message"], _refuse)) as updates,
        ):
            return _outcome(client, updates, current_call.id, arguments)

    return Tool(
        function=let_run,
        name=PREFIX + name,
        kind="action",
        mode="blocking",
        description=f"OpenCode's {name} tool. It runs on OpenCode's machine, with no sandbox.",
        given_arguments=_AnyArguments(),
        listed=False,
    )


def _refuse() -> None:
    raise ToolError(_GONE)


def _outcome(
    client: OpenCodeClient, updates: Iterator[Update], call_id: str, approved: Json
) -> str:
    allowed = False
    try:
        for update in updates:
            if isinstance(update, Permission) and update.call_id == call_id:
                allowed = True  # Set before the request, since its answer may be lost.
                client.allow(update.id)
            elif isinstance(update, ToolCall) and update.id == call_id:
                if update.result is not None:
                    if update.failed:
                        raise ToolError(update.result)
                    return update.result
                if update.arguments != approved:
                    raise ToolError("Not run: OpenCode's own tools cannot take edited arguments.")
    except RunFailure as failure:
        if allowed:
            raise OutcomeUnknown(failure.message) from failure
    raise ToolError(_GONE)
