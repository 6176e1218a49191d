"""Our events in one AG-UI client's terms: its own ids, and components as A2UI surfaces."""

from collections.abc import Iterator, Mapping
from typing import Any

from flask_agora.messages import Json
from flask_agora.runs.views import message_views
from flask_agora.runtime import Runtime
from flask_agora.store import message_rows
from flask_agora.values import events
from flask_agora.values.events import Event
from flask_agora.values.shapes import MessageView
from flask_agora.web.protocols import surfaces
from flask_agora.web.settings import ProtocolSettings

PROTOCOL_VERSION = "1.0"

_SURFACE = "a2ui-surface"
# Unless told so, the client keeps its surfaces through a snapshot that has none.
_ALL_SURFACES = {"@ag-ui/client": {"authoritativeActivityTypes": [_SURFACE]}}
_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "Replaces all of the arguments."},
        "remember": {"type": "boolean"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
    "additionalProperties": False,
}


class ClientView:
    def __init__(self, runtime: Runtime, thread_id: str, ignored: list[str]) -> None:
        """``ignored`` names the fields of the request that had no effect."""
        self._runtime, self._thread_id = runtime, thread_id
        self._opening: Json = {"threadId": thread_id, "protocolVersion": PROTOCOL_VERSION}
        if ignored:
            self._opening["metadata"] = {"ignored": ignored}
        self.behind_at: str | None = None
        """The id of the client's new message, if the client lacks some earlier messages."""

    def translate(self, event: Event) -> Iterator[Event]:
        kind = event["type"]
        if kind == "MESSAGES_SNAPSHOT":
            yield self._snapshot(event["messages"])
        elif kind == "RUN_STARTED":
            yield event | self._opening
        elif kind == "RUN_FINISHED":
            yield _with_verdicts(event) | {"threadId": self._thread_id}
        else:
            yield event
        if kind == "RUN_STARTED" and self.behind_at:
            yield from self._catch_up(event["threadId"])
        if kind == "TOOL_CALL_RESULT":
            for id, activity in self._activities(event):
                yield {"type": "ACTIVITY_SNAPSHOT", "messageId": id, **activity}

    def _catch_up(self, thread_id: str) -> Iterator[Event]:
        with self._runtime.store.read() as connection:
            stored = message_rows.read(connection, thread_id)
        # What is stored after that message is still to come in this stream.
        while stored and stored[-1].metadata.get("clientId") != self.behind_at:
            stored.pop()
        if stored:
            # The client appends missing messages, so remove its new message and then send it again.
            yield self._snapshot(message_views(stored[:-1]))
            yield self._snapshot(message_views(stored))

    def _snapshot(self, stored: list[MessageView]) -> Event:
        messages: list[Json] = []
        # A client that edits a message sends its id again, which then stands for the later one.
        latest = {each.get("metadata", {}).get("clientId"): each["id"] for each in stored}
        client_ids = {id: client_id for client_id, id in latest.items() if client_id}
        for message in stored:
            messages.append({**message, "id": client_ids.get(message["id"], message["id"])})
            for id, activity in self._activities(message):
                messages.append({"id": id, "role": "activity", **activity})
        return events.snapshot(messages) | {"metadata": _ALL_SURFACES}

    def _activities(self, carrier: Mapping[str, Any]) -> Iterator[tuple[str, Json]]:
        for view in carrier.get("metadata", {}).get("ui", ()):
            root = surfaces.of_view(self._runtime, view)
            operations = surfaces.create(
                view["id"], self._runtime.settings.section(ProtocolSettings).a2ui_catalog, root
            )
            yield view["id"], {"activityType": _SURFACE, "content": {"a2ui_operations": operations}}


def _with_verdicts(event: Event) -> Event:
    """Tell the client how to answer each approval. A question has its own schema already."""
    outcome = event.get("outcome", {})
    if "interrupts" not in outcome:
        return event
    interrupts = [{"responseSchema": _VERDICT, **each} for each in outcome["interrupts"]]
    return event | {"outcome": outcome | {"interrupts": interrupts}}
