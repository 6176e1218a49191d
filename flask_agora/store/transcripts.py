"""Caches messages, so that a long thread is not read and parsed again in every turn."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from flask_agora.messages import Message, estimate_tokens
from flask_agora.store import message_rows
from flask_agora.store.database import Store
from flask_agora.values.memo import Memo
from flask_agora.values.records import Thread

MIN_MESSAGES = 20
MAX_BYTES = 32 * 1024 * 1024
_MESSAGE_BYTES = 1000
_TOKEN_BYTES = 8
"""The text is held twice: in the message, and in the memo as the provider takes it."""


class _Kept(NamedTuple):
    after: int
    messages: list[Message]
    size: int
    memo: Memo


class Transcripts:
    """Caches, for recent threads, the messages that come before the user's last one.

    What a model sees of them never changes, so the cache needs no invalidation across processes.
    They are shared between turns: change a copy, never the message.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def read(self, thread: Thread) -> list[Message]:
        """The stored messages that are not yet summarized."""
        kept = self._kept.get(thread.id)
        if kept is None or kept.after != thread.history_from:
            kept = _Kept(thread.history_from, [], 0, Memo())
        after = kept.messages[-1].seq if kept.messages else kept.after
        with self._store.read() as connection:
            newer = message_rows.read(connection, thread.id, after)
        message_rows.require_whole(newer)
        last_ask = max((i for i, message in enumerate(newer) if message.role == "user"), default=0)
        stable = newer[:last_ask]
        if len(kept.messages) + len(stable) >= MIN_MESSAGES:
            size = _TOKEN_BYTES * estimate_tokens(stable) + _MESSAGE_BYTES * len(stable)
            more = kept._replace(messages=kept.messages + stable, size=kept.size + size)
            self._keep(thread.id, more)
        return kept.messages + newer

    def memo(self, thread_id: str) -> Memo:
        """The thread's `Memo`, which is evicted with its messages."""
        kept = self._kept.get(thread_id)
        return kept.memo if kept else Memo()

    def _keep(self, thread_id: str, kept: _Kept) -> None:
        with self._lock:
            if old := self._kept.pop(thread_id, None):
                self._size -= old.size
            self._kept[thread_id] = kept
            self._size += kept.size
            while self._size > MAX_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size
