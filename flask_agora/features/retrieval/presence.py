"""Tells, without a query in each turn, whether any document has been added."""

import time

import sqlalchemy as sa

from flask_agora.features.retrieval.tables import corpora
from flask_agora.store.database import Store

RECHECK_SECONDS = 1
"""How long a process caches the answer that no document has been added."""

_ANY_CORPUS = sa.select(corpora.c.tenant).limit(1)


class CorpusSeen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.has_documents = False
        self._next_check = 0.0

    def check(self) -> bool:
        if not self.has_documents and (now := time.monotonic()) >= self._next_check:
            with self._store.read() as connection:
                if connection.execute(_ANY_CORPUS).first():
                    self.has_documents = True
            self._next_check = now + RECHECK_SECONDS
        return self.has_documents
