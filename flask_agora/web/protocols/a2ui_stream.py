"""Projects AG-UI events onto A2UI surfaces."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flask_agora.messages import Json, new_id
from flask_agora.runs.stop_reasons import CUT_SHORT
from flask_agora.runtime import Runtime
from flask_agora.values.events import Event
from flask_agora.values.shapes import MessageView
from flask_agora.web.protocols import surfaces
from flask_agora.web.protocols.surfaces import operation
from flask_agora.web.settings import ProtocolSettings

_BOUND_TEXT = {"component": "Text", "text": {"path": "/text"}}


@dataclass
class _StreamedText:
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    sent: int = 0


class Projection:
    """The state of one response. It tracks the client's surfaces, since A2UI refuses duplicates."""

    def __init__(self, runtime: Runtime, open_cards: Iterable[str] = ()) -> None:
        self._runtime = runtime
        self._cards = set(open_cards)
        """The ids of the approvals and questions that the client shows."""
        self._texts: dict[str, _StreamedText] = {}
        self._views: set[str] = set()
        self._status: str | None = None
        self.run_id: str | None = None
        self.earlier: set[str] = set()
        """The messages of this run that the client has from an earlier response."""

    def project(self, event: Event) -> Iterator[Json]:
        match event:
            case {"type": "CUSTOM", "name": "agora.approval", "value": approval}:
                yield from self.approval(approval)
            case {"type": "TOOL_CALL_RESULT"}:
                yield from self._show_views(event)
            case {"subagentRunId": _}:
                return
            case {"type": "RUN_STARTED"}:
                self.run_id = event["runId"]
            case {"type": "TEXT_MESSAGE_CONTENT"}:
                yield from self._write(event["messageId"], event["delta"])
            case {"type": "TEXT_MESSAGE_END"}:
                yield from self._flush(event["messageId"])
            case {"type": "MESSAGES_SNAPSHOT"}:
                yield from self._replace(event["messages"])
            case {"type": "RUN_FINISHED" | "RUN_ERROR"}:
                yield from self._finish(event)

    def heartbeat(self) -> Iterator[Json]:
        """JSON Lines has no comments, so a silent run shows that it is working."""
        if self._status is None:
            self._status = f"status-{new_id()}"
            yield from self._create(self._status, _BOUND_TEXT | {"variant": "caption"})
        yield operation("updateDataModel", self._status, path="/text", value="Working…")

    def message(self, message: MessageView) -> Iterator[Json]:
        """A stored message, in AG-UI's shape."""
        id, content = message["id"], message.get("content")
        if message["role"] == "user" and content:
            yield from self._create(f"user-{id}", surfaces.card(surfaces.text(content)))
        elif message["role"] == "assistant" and content:
            if id in self._texts:
                self._texts[id] = _StreamedText()
            yield from self._write(id, content)
        yield from self._show_views(message)

    def approval(self, approval: Json) -> Iterator[Json]:
        if approval["status"] != "pending":
            yield from self.close_cards([approval["id"]])
        elif approval["id"] not in self._cards:
            self._cards.add(approval["id"])
            yield from self._create(f"interrupt-{approval['id']}", surfaces.of_approval(approval))

    def form(self, form: Json) -> Iterator[Json]:
        if form["id"] not in self._cards:
            self._cards.add(form["id"])
            yield from self._create(f"interrupt-{form['id']}", *surfaces.of_form(form))

    def close_cards(self, ids: Iterable[str]) -> Iterator[Json]:
        for id in sorted(self._cards.intersection(ids)):
            self._cards.remove(id)
            yield operation("deleteSurface", f"interrupt-{id}")

    def notice(self, kind: str, text: str) -> list[Json]:
        return self._create(f"{kind}-{new_id()}", surfaces.card(surfaces.text(text)))

    def _create(self, id: str, root: Json, data: Json | None = None) -> list[Json]:
        return surfaces.create(
            id, self._runtime.settings.section(ProtocolSettings).a2ui_catalog, root, data
        )

    def _write(self, id: str, delta: str) -> Iterator[Json]:
        if id not in self._texts:
            self._texts[id] = _StreamedText()
            yield from self._create(f"text-{id}", _BOUND_TEXT)
        text = self._texts[id]
        text.pieces.append(delta)
        text.size += len(delta)
        # Each update carries the whole text: only growing gaps keep the response linear in size.
        if text.size >= text.sent * 1.03:
            yield from self._flush(id)

    def _flush(self, id: str) -> Iterator[Json]:
        text = self._texts.get(id)
        if text and text.size > text.sent:
            text.sent = text.size
            yield operation(
                "updateDataModel", f"text-{id}", path="/text", value="".join(text.pieces)
            )

    def _show_views(self, carrier: Mapping[str, Any]) -> Iterator[Json]:
        for view in carrier.get("metadata", {}).get("ui", ()):
            if view["id"] not in self._views:
                self._views.add(view["id"])
                yield from self._create(view["id"], surfaces.of_view(self._runtime, view))

    def _replace(self, messages: list[MessageView]) -> Iterator[Json]:
        for id in sorted(self._texts.keys() - {message["id"] for message in messages}):
            del self._texts[id]
            yield operation("deleteSurface", f"text-{id}")
        for message in messages:
            of_this_run = message.get("metadata", {}).get("runId") == self.run_id
            if of_this_run and message["role"] != "user" and message["id"] not in self.earlier:
                yield from self.message(message)

    def _finish(self, event: Event) -> Iterator[Json]:
        if self._status:
            yield operation("deleteSurface", self._status)
        if event["type"] == "RUN_ERROR":
            yield from self.notice("error", event["message"])
        elif why := CUT_SHORT.get(event.get("metadata", {}).get("stopReason")):
            yield from self.notice("stop", why)
        for interrupt in event.get("outcome", {}).get("interrupts", ()):
            show = self.form if interrupt["reason"] == "input_required" else self.approval
            yield from show(interrupt["metadata"])
