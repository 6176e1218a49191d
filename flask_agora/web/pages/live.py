"""Keeps an open chat page up to date.

What is stored is the truth: an event only says that it is time to read it again, and the items
that differ are sent. Until it is stored, what a model is writing is a *draft*. So a page that
connects again, to any process, needs no cursor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from flask_agora.errors import Refusal
from flask_agora.events import TERMINAL, Event
from flask_agora.host import host_context, request_origin
from flask_agora.messages import Json
from flask_agora.runs.follow import Follower
from flask_agora.store.database import UNAVAILABLE
from flask_agora.store.tables.base import encode
from flask_agora.web.pages.markdown import MarkdownStream
from flask_agora.web.pages.rendering import locale, speaking
from flask_agora.web.pages.transcript import Item, Transcript
from flask_agora.web.responses import HEARTBEAT
from flask_agora.web.routing import Caller

_DELTAS = ("TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT")
_CHANGING_NOTHING = {
    *("TEXT_MESSAGE_END", "TOOL_CALL_ARGS", "TOOL_CALL_END"),
    *("REASONING_START", "REASONING_MESSAGE_END", "REASONING_END"),
}


@dataclass
class Draft:
    item: Item
    message_id: str
    """The draft is dropped once this message is stored."""
    markdown: MarkdownStream | None = None
    unsent: list[str] = field(default_factory=list)

    def take_text(self) -> Json:
        text, self.unsent = "".join(self.unsent), []
        redraw = self.markdown and self.markdown.feed(text)
        return {"id": self.item.id, **(redraw._asdict() if redraw else {"plain": text})}


class Drafts(dict[str, Draft]):
    def read(self, event: Event) -> bool:
        """Return whether the list of items may have changed."""
        kind = event["type"]
        if "subagentRunId" in event or kind in _CHANGING_NOTHING:
            return False
        if kind in _DELTAS:
            if draft := self.get(f"m-{event['messageId']}"):
                draft.unsent.append(event["delta"])
            return False
        if kind == "TEXT_MESSAGE_START":
            id = event["messageId"]
            self._add(Draft(Item(f"m-{id}", "draft", {}), id, MarkdownStream()))
        elif kind == "REASONING_MESSAGE_START":
            id = event["messageId"]
            self._add(Draft(Item(f"m-{id}", "reasoning", {}), id.removesuffix("-reasoning")))
        elif kind == "TOOL_CALL_START":
            self._add_call(event["parentMessageId"], event["toolCallName"])
        elif kind == "MESSAGES_SNAPSHOT" or kind in TERMINAL:
            self.clear()
        return True

    def _add(self, draft: Draft) -> None:
        self[draft.item.id] = draft

    def _add_call(self, message_id: str, name: str) -> None:
        earlier = [each for each in self.values() if each.message_id == message_id]
        position = sum(each.item.macro == "tool_call" for each in earlier)
        item = Item(f"m-{message_id}-{position}", "tool_call", {"call": {"name": name}})
        self._add(Draft(item, message_id))


class LivePage:
    """Made during the request. Its `frames` are read after that, and hold no connection."""

    def __init__(
        self,
        caller: Caller,
        thread_id: str,
        size: int,
        surroundings: Callable[[Transcript], list[Item]],
    ) -> None:
        self._caller, self._thread_id, self._size = caller, thread_id, size
        self._surroundings = surroundings
        self._origin, self._locale = request_origin(caller.runtime.app), locale()
        self._drafts = Drafts()
        self._sent: dict[str, Item] = {}

    def frames(self, follower: Follower) -> Iterator[bytes]:
        try:
            for batch in follower.batches():
                changed = [self._drafts.read(event) for _, event in batch]
                update = self._changes() if any(changed) or not self._sent else {}
                if text := [each.take_text() for each in self._drafts.values() if each.unsent]:
                    update["text"] = text
                yield b"data: %b\n\n" % encode(update) if update else HEARTBEAT
        except (Refusal, *UNAVAILABLE):
            return  # The page connects again, and is then told why it cannot.

    def _changes(self) -> Json:
        caller = self._caller
        user_id = caller.identity[0] if caller.identity else None
        with host_context(caller.runtime.app, self._origin, user_id), speaking(self._locale):
            transcript = Transcript.read(caller, self._thread_id, self._size)
            stored = {message.id for message in transcript.messages}
            for id in [id for id, draft in self._drafts.items() if draft.message_id in stored]:
                del self._drafts[id]
            drafts = (draft.item for draft in self._drafts.values())
            listed = [*transcript.history(caller), *drafts, *transcript.ending(caller)]
            items = {item.id: item for item in (*listed, *self._surroundings(transcript))}
            html = {id: item.render() for id, item in items.items() if self._sent.get(id) != item}
        self._sent = items
        return {"order": [item.id for item in listed], "html": html}
