"""Makes the sweeper start the pruning of threads when it is due."""

import time

import sqlalchemy as sa

from flask_agora.features.data_rights.deleted import long_deleted
from flask_agora.features.data_rights.settings import RetentionSettings
from flask_agora.runs.hook_protocols import OnSweep
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.outbox import Job
from flask_agora.runtime import Parts
from flask_agora.store.database import Store, insert_missing
from flask_agora.store.tables.core import counters, threads

PRUNE = Job("data_rights.prune")
"""Needs no outbox entry: a lost job is made up for an hour later."""
INTERVAL_SECONDS = 3600
_NEXT = "retention"


class Schedule(OnSweep):
    """Pruning may read every thread's row, so only one process starts it, and only hourly."""

    def __init__(self, settings: RetentionSettings, store: Store, jobs: Jobs, parts: Parts) -> None:
        self._store, self._jobs, self._parts = store, jobs, parts
        self._configured = settings.retention is not None
        jobs.handle(PRUNE, self._prune)

    def sweep(self) -> None:
        if (self._configured or self._any_long_deleted()) and self._claim_this_hour():
            self._jobs.start(PRUNE, "")

    def _prune(self, _: str) -> None:
        # Imported only now, since most processes never remove anything.
        from flask_agora.features.data_rights.retention import Pruner

        pruner = self._parts.get(Pruner)
        if self._configured:
            pruner.prune()
        else:
            pruner.prune_deleted()

    def _any_long_deleted(self) -> bool:
        """One index lookup, so that an app with nothing to remove writes and queues nothing."""
        due = sa.select(threads.c.id).where(long_deleted()).limit(1)
        with self._store.read() as connection:
            return connection.scalar(due) is not None

    def _claim_this_hour(self) -> bool:
        store, now, row = self._store, int(time.time()), counters.c.name == _NEXT
        with store.read() as connection:
            if (connection.scalar(sa.select(counters.c.value).where(row)) or 0) > now:
                return False
        claim = counters.update().where(row, counters.c.value <= now)
        with store.write() as connection:
            connection.execute(insert_missing(connection, counters), {"name": _NEXT, "value": 0})
            return bool(connection.execute(claim.values(value=now + INTERVAL_SECONDS)).rowcount)
