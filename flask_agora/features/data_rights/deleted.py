"""Which deleted threads an app without ``AGORA_RETENTION`` removes."""

import time

import sqlalchemy as sa

from flask_agora.store.tables.core import counters, threads

DELETED_SECONDS = 30 * 86_400
"""How long a deleted thread stays in an app without ``AGORA_RETENTION``."""
_COUNT_FROM = "deletions_count_from"
"""The time of the upgrade, in a store that had deleted threads by then."""


def long_deleted() -> sa.ColumnElement[bool]:
    before = time.time() - DELETED_SECONDS
    upgraded_since = sa.exists().where(counters.c.name == _COUNT_FROM, counters.c.value > before)
    return (threads.c.deleted_at <= before) & ~upgraded_since
