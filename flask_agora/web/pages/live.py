"""Keeps an open chat page up to date.

What is stored is the truth: an event only says that it is time to read it again, and the items
that differ are sent. Until it is stored, what a model is writing is a *draft*. So a page that
connects again, to any process, needs no cursor.
"""

from collections.abc import Callable, Iterator

from flask_agora.host.contexts import host_context, request_origin
from flask_agora.messages import Json
from flask_agora.routing import sse
from flask_agora.routing.routes import Caller
from flask_agora.routing.translation import locale, speaking
from flask_agora.runs.follow import Follower
from flask_agora.store.database import UNAVAILABLE
from flask_agora.values.errors import Refusal
from flask_agora.web.pages.drafts import Drafts
from flask_agora.web.pages.transcript import Item, Transcript, revision_of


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
        self._running = False

    def frames(self, follower: Follower, shown: str | None) -> Iterator[bytes]:
        """``shown`` is the revision that the page has. If it is current, nothing is drawn again."""
        try:
            for batch in follower.batches():
                changed = [self._drafts.read(event) for _, event in batch]
                # During a silence, check the store: the event that ended the run may have been
                # lost.
                unsure = not self._sent or (self._running and not batch)
                update = self._changes(shown) if any(changed) or unsure else {}
                if text := self._drafts.take_text():
                    update["text"] = text
                yield sse.frames([update] if update else [])
        except (Refusal, *UNAVAILABLE):
            return  # The page reconnects, and is then told why it is refused.

    def _changes(self, shown: str | None) -> Json:
        caller = self._caller
        user_id = caller.identity[0] if caller.identity else None
        with host_context(caller.runtime.app, self._origin, user_id), speaking(self._locale):
            transcript = Transcript.read(caller, self._thread_id, self._size)
            drafts = self._drafts.items(transcript)
            listed = [*transcript.history(), *drafts, *transcript.ending()]
            items = {item.id: item for item in (*listed, *self._surroundings(transcript))}
            self._running = transcript.running_id is not None
            # A page with a draft has no revision, since the draft's text is not in its item.
            revision = "" if self._running or drafts else revision_of(items.values())
            before, self._sent = self._sent, items
            if not before and revision == shown:
                return {"revision": revision}
            html = {id: item.render() for id, item in items.items() if before.get(id) != item}
        if not html and list(items) == list(before):
            return {}
        return {"order": [item.id for item in listed], "html": html, "revision": revision}
