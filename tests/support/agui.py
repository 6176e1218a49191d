"""Checks events against the official AG-UI types and the protocol's rules of order."""

from ag_ui.core import Event
from pydantic import TypeAdapter

EVENT = TypeAdapter(Event)
SPANS = {
    "TEXT_MESSAGE": "messageId",
    "TOOL_CALL": "toolCallId",
    "REASONING_MESSAGE": "messageId",
    "REASONING": "messageId",
    "SUBAGENT": "subagentRunId",
}


def check_event(event):
    parsed = EVENT.validate_python(event)
    assert not parsed.model_extra, f"Fields that the protocol lacks: {parsed.model_extra}"
    return event


def check_stream(events):
    """One run's stream, from its start to its close."""
    kinds = [check_event(event)["type"] for event in events]
    assert kinds[0] == "RUN_STARTED", kinds
    assert kinds[-1] in ("RUN_FINISHED", "RUN_ERROR"), kinds
    assert not any(kind.startswith("RUN_") for kind in kinds[1:-1]), kinds
    opened = set()
    for event in events:
        span, _, phase = event["type"].rpartition("_")
        if span not in SPANS or phase == "RESULT":
            continue
        key = (span, event[SPANS[span]])
        assert (key in opened) != phase.startswith("START"), (event, kinds)
        opened.add(key)
        if phase in ("END", "FINISHED", "ERROR"):
            opened.remove(key)
    assert not opened, kinds
    return events


def text_of(events):
    """The text of the run's own deltas, without its sub-agents'."""
    return "".join(
        event["delta"]
        for event in events
        if event["type"] == "TEXT_MESSAGE_CONTENT" and "subagentRunId" not in event
    )


def shown(events):
    """The assistant's texts that a client has after these events, snapshots included."""
    texts = {}
    for event in events:
        if event["type"] == "MESSAGES_SNAPSHOT":
            texts = {m["id"]: m["content"] for m in event["messages"] if m["role"] == "assistant"}
        elif event["type"] == "TEXT_MESSAGE_CONTENT" and "subagentRunId" not in event:
            texts[event["messageId"]] = texts.get(event["messageId"], "") + event["delta"]
    return [text for text in texts.values() if text]
