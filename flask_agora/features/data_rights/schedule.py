"""Has the sweeper start the pruning of threads when it is due."""

import time

import sqlalchemy as sa

from flask_agora.runtime import Runtime
from flask_agora.store.database import insert_missing
from flask_agora.store.tables.core import counters, threads

INTERVAL_SECONDS = 3600
DELETED_SECONDS = 30 * 86_400
"""How long a deleted thread stays in an app without ``AGORA_RETENTION``."""
_NEXT = "retention"
_COUNT_FROM = "deletions_count_from"
"""The time of the upgrade, in a store that had deleted threads by then."""


def long_deleted() -> sa.ColumnElement[bool]:
    before = time.time() - DELETED_SECONDS
    upgraded_since = sa.exists().where(counters.c.name == _COUNT_FROM, counters.c.value > before)
    return (threads.c.deleted_at <= before) & ~upgraded_since


class Schedule:
    """Pruning may read every thread's row, so only one process starts it, and only hourly."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def sweep(self) -> None:
        configured = self._runtime.settings.retention
        if (configured or self._any_long_deleted()) and self._claim_this_hour():
            from flask_agora.features.data_rights import retention

            self._runtime.jobs.enqueue(retention.prune if configured else retention.prune_deleted)

    def _any_long_deleted(self) -> bool:
        """One look at an index, so that an app with nothing to remove writes and queues nothing."""
        due = sa.select(threads.c.id).where(long_deleted()).limit(1)
        with self._runtime.store.read() as connection:
            return connection.scalar(due) is not None

    def _claim_this_hour(self) -> bool:
        store, now, row = self._runtime.store, int(time.time()), counters.c.name == _NEXT
        with store.read() as connection:
            if (connection.scalar(sa.select(counters.c.value).where(row)) or 0) > now:
                return False
        claim = counters.update().where(row, counters.c.value <= now)
        with store.write() as connection:
            connection.execute(insert_missing(connection, counters), {"name": _NEXT, "value": 0})
            return bool(connection.execute(claim.values(value=now + INTERVAL_SECONDS)).rowcount)
