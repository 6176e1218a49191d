"""Lets an idle chat page reconnect, to any process, without its thread being read again."""

import dataclasses
import hashlib
import re
import time
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from flask_agora.values.records import Thread
from flask_agora.web.pages.transcript import Item

FRESH_SECONDS = 600
"""How long a bookmark lasts. What is not in the thread, such as the list of chats, may change."""
_MOST_ITEMS = 200
"""Each item lengthens the address at which the page reconnects."""
_COLUMNS = [each.name for each in dataclasses.fields(Thread) if each.name != "unindexed_at"]
_FORMAT = re.compile(r"(\w+)\.(\w+)\.([0-9]{1,12})\.(\w*)")


@dataclass(frozen=True, slots=True)
class Bookmark:
    """What a page shows. A stream sends it last, as the revision that the page comes back with.

    A client that makes one up only keeps its own page from being updated.
    """

    revision: str
    thread: str
    """A digest of the thread's row."""
    read_at: int
    items: str
    """The checksums of the last items, so that the next turn need not draw them all again."""

    @classmethod
    def of(cls, revision: str, thread: Thread, items: Collection[Item]) -> Self:
        checksums = "".join(map(_checksum, list(items)[-_MOST_ITEMS:]))
        return cls(revision, _digest(thread), int(time.time()), checksums)

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        found = _FORMAT.fullmatch(text or "")
        return cls(found[1], found[2], int(found[3]), found[4]) if found else None

    def __str__(self) -> str:
        return f"{self.revision}.{self.thread}.{self.read_at}.{self.items}"

    def is_current(self, thread: Thread) -> bool:
        return time.time() < self.read_at + FRESH_SECONDS and self.thread == _digest(thread)

    def expired(self) -> Self:
        return dataclasses.replace(self, read_at=0)

    def holds(self, item: Item) -> bool:
        return _checksum(item) in self.items


def _checksum(item: Item) -> str:
    return f"{zlib.crc32(ascii(item).encode()):08x}_"


def _digest(thread: Thread) -> str:
    row = [getattr(thread, name) for name in _COLUMNS]
    return hashlib.sha256(ascii(row).encode()).hexdigest()[:16]
