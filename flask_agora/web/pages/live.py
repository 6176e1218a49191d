"""Keeps an open chat page up to date.

What is stored is the truth: an event only says that it is time to read it again, and the items
that differ are sent. Until it is stored, what a model is writing is a *draft*. So a page that
connects again, to any process, needs no cursor.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from flask_agora.host.contexts import host_context, request_origin
from flask_agora.host.locales import locale, speaking
from flask_agora.messages import Json
from flask_agora.routing import sse
from flask_agora.routing.routes import Caller
from flask_agora.runs.follow import Follower, ThreadFollower
from flask_agora.store.database import UNAVAILABLE
from flask_agora.values.errors import Refusal
from flask_agora.values.records import Thread
from flask_agora.web.pages.bookmarks import Bookmark
from flask_agora.web.pages.drafts import Drafts
from flask_agora.web.pages.transcript import Item, Transcript, revision_of

POLL_MS_AT_ONCE, POLL_MS_RUNNING, POLL_MS_IDLE = 1, 500, 2000


class LivePage:
    """Made during the request. Its `frames` are read after that, and hold no connection."""

    def __init__(
        self,
        caller: Caller,
        thread: Thread,
        size: int,
        surroundings: Callable[[Transcript], list[Item]],
    ) -> None:
        self._caller, self._thread, self._size = caller, thread, size
        self._surroundings = surroundings
        self._origin, self._locale = request_origin(caller.runtime.app), locale()
        self._drafts = Drafts()
        self._sent: dict[str, Item] = {}
        self._running = False
        self._bookmark: Bookmark | None = None
        """What the page shows, unless that may change while the thread's row stays the same."""

    def frames(self, follower: ThreadFollower, shown: str | None) -> Iterator[bytes]:
        """``shown`` is the revision that the page has. If it is current, nothing is drawn again."""
        self._bookmark = bookmark = Bookmark.parse(shown)
        shown = bookmark.revision if bookmark else shown
        is_current = bookmark is not None and bookmark.is_current(self._thread)
        # The page drops its bookmark, so that it can still connect for a fresh look.
        opening: Json = {"revision": shown} if is_current else {}
        follower.may_idle = lambda: self._bookmark is not None
        try:
            for batch in follower.batches():
                changed = [self._drafts.read(event) for _, event in batch]
                # During a silence, check the store: the event that ended the run may have been
                # lost.
                unsure = not (self._sent or is_current) or (self._running and not batch)
                update = self._changes(shown) if any(changed) or unsure else opening
                opening = {}
                if text := self._drafts.take_text():
                    update["text"] = text
                yield sse.frames([update] if update else [])
            if self._bookmark and follower.has_withheld:
                outdated = str(self._bookmark.expired())
                yield sse.frames([{"revision": outdated, "poll": POLL_MS_AT_ONCE}])
            elif self._bookmark:
                yield sse.frames([{"revision": str(self._bookmark)}])
        except (Refusal, *UNAVAILABLE):
            return  # The page reconnects, and is then told why it is refused.

    def poll(self, follower: Follower, shown: str | None) -> Iterator[bytes]:
        """One frame, with all that is known now and the time until the next poll."""
        with follower, suppress(Refusal, *UNAVAILABLE):
            for _, event in next(follower.batches(), []):
                self._drafts.read(event)
            update = self._changes(shown, polled=True) | {"text": self._drafts.take_text()}
            yield sse.frames(
                [update | {"poll": POLL_MS_RUNNING if self._running else POLL_MS_IDLE}]
            )

    def _changes(self, shown: str | None, *, polled: bool = False) -> Json:
        caller = self._caller
        user_id = caller.identity[0] if caller.identity else None
        with host_context(caller.runtime.app, self._origin, user_id), speaking(self._locale):
            transcript = Transcript.read(caller, self._thread.id, self._size)
            drafts = self._drafts.items(transcript)
            listed = [*transcript.history(), *drafts, *transcript.ending(self._drafts.delay)]
            items = {item.id: item for item in (*listed, *self._surroundings(transcript))}
            self._running = transcript.running_id is not None
            # A draft's text is not in its item, so only a poll, which sends it all, has a revision.
            unsettled = (self._running or drafts) and not polled
            revision = "" if unsettled else revision_of(items.values())
            before, self._sent = self._sent, items
            bookmark, self._bookmark = self._bookmark, None
            if revision and transcript.is_at_rest:
                self._bookmark = Bookmark.of(revision, transcript.thread, items.values())
            if not before and revision and revision == shown:
                redrawn = {"html": {item.id: item.render() for item in drafts}} if drafts else {}
                return {"revision": revision, **redrawn}
            changed = [item for id, item in items.items() if before.get(id) != item]
            if bookmark and not before:
                changed = [item for item in changed if not bookmark.holds(item)]
            html = {item.id: item.render() for item in changed}
        if not html and list(items) == list(before):
            return {}
        order = [item.id for item in listed]
        return {"order": order, "html": html, "revision": revision, "activity": transcript.activity}
