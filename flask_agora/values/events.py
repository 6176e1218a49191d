"""AG-UI 1.0 events, as the plain dicts that go on the wire."""

from datetime import UTC, datetime
from typing import Any, overload

from flask_agora.messages import Json
from flask_agora.values.shapes import MessageView

Event = Json

PREFIX = "agora."
"""The prefix of our own custom events' names."""
TERMINAL = frozenset({"RUN_FINISHED", "RUN_ERROR"})


@overload
def iso(timestamp: float) -> str: ...
@overload
def iso(timestamp: None) -> None: ...
def iso(timestamp: float | None) -> str | None:
    if timestamp is None:
        return None
    moment = datetime.fromtimestamp(timestamp, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def run_started(thread_id: str, run_id: str) -> Event:
    return {"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id}


def run_finished(thread_id: str, run_id: str, outcome: Json) -> Event:
    return {"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome}


def run_error(code: str, message: str) -> Event:
    return {"type": "RUN_ERROR", "code": code, "message": message}


def text_start(message_id: str) -> Event:
    return {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}


def text_content(message_id: str, delta: str = "") -> Event:
    return {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": delta}


def text_end(message_id: str) -> Event:
    return {"type": "TEXT_MESSAGE_END", "messageId": message_id}


def whole_text(message_id: str, text: str) -> list[Event]:
    return [text_start(message_id), text_content(message_id, text), text_end(message_id)]


def reasoning_id(message_id: str) -> str:
    return f"{message_id}-reasoning"


def reasoning_start(message_id: str) -> list[Event]:
    return [
        {"type": "REASONING_START", "messageId": message_id},
        {"type": "REASONING_MESSAGE_START", "messageId": message_id, "role": "reasoning"},
    ]


def reasoning_content(message_id: str) -> Event:
    return {"type": "REASONING_MESSAGE_CONTENT", "messageId": message_id, "delta": ""}


def reasoning_end(message_id: str) -> list[Event]:
    return [
        {"type": "REASONING_MESSAGE_END", "messageId": message_id},
        {"type": "REASONING_END", "messageId": message_id},
    ]


def call_start(call_id: str, name: str, message_id: str) -> Event:
    return {
        "type": "TOOL_CALL_START",
        "toolCallId": call_id,
        "toolCallName": name,
        "parentMessageId": message_id,
    }


def call_arguments(call_id: str) -> Event:
    return {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": ""}


def call_end(call_id: str) -> Event:
    return {"type": "TOOL_CALL_END", "toolCallId": call_id}


def call_result(message: MessageView) -> Event:
    """From a tool message in AG-UI's shape."""
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": message["id"],
        "toolCallId": message["toolCallId"],
        "content": message["content"],
        "role": "tool",
        "metadata": message["metadata"],
    }


def snapshot(messages: list[MessageView] | list[Json]) -> Event:
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def snapshot_marker(up_to: int) -> Event:
    """A placeholder for a snapshot in the log. Each reader fills it from the store."""
    return {"type": "MESSAGES_SNAPSHOT", "upTo": up_to}


def custom(name: str, value: Any) -> Event:
    return {"type": "CUSTOM", "name": PREFIX + name, "value": value}
