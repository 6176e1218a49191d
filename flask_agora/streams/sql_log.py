"""The event log in the database, for deployments without Redis."""

import time
from collections import defaultdict
from collections.abc import Mapping

import sqlalchemy as sa

from flask_agora.store.database import Store, insert_missing
from flask_agora.store.tables.core import counters, events
from flask_agora.streams.log import REPLAY_SECONDS, Batch

_IS_HEAD = counters.c.name == "events"
_HEAD = sa.select(counters.c.value).where(_IS_HEAD)
_ADVANCE = counters.update().where(_IS_HEAD).values(value=counters.c.value + sa.bindparam("by"))
_INSERT = events.insert()
_BETWEEN = (
    sa.select(events.c.thread_id, events.c.id, events.c.body)
    .where(events.c.thread_id.in_(sa.bindparam("threads", expanding=True)))
    .where(events.c.id > sa.bindparam("after"), events.c.id <= sa.bindparam("head"))
    .order_by(events.c.id)
)
_THREADS_A_QUERY = 500
_PRUNE_ROWS = 5000


class SqlLog:
    def __init__(self, store: Store) -> None:
        self._store = store

    def append(self, bodies: Mapping[str, str]) -> None:
        now = time.time()
        with self._store.write(redoable=True) as connection:
            # The counter's lock makes ids commit in order, so that a reader never skips one.
            while not connection.execute(_ADVANCE, {"by": len(bodies)}).rowcount:
                first = {"name": "events", "value": 0}
                connection.execute(insert_missing(connection, counters), first)
            start = connection.execute(_HEAD).scalar_one() - len(bodies) + 1
            rows = [
                {"id": id, "thread_id": thread_id, "body": body, "created_at": now}
                for id, (thread_id, body) in enumerate(bodies.items(), start)
            ]
            connection.execute(_INSERT, rows)

    def history(self, thread_id: str) -> Batch:
        return self.tail({thread_id: "0"}).get(thread_id, Batch([], "0"))

    def tail(self, cursors: Mapping[str, str]) -> dict[str, Batch]:
        bodies = defaultdict(list)
        with self._store.read() as connection:
            head = connection.scalar(_HEAD) or 0
            behind = [thread_id for thread_id, cursor in cursors.items() if int(cursor) < head]
            for start in range(0, len(behind), _THREADS_A_QUERY):
                some = behind[start : start + _THREADS_A_QUERY]
                after = min(int(cursors[thread_id]) for thread_id in some)
                found = connection.execute(
                    _BETWEEN, {"threads": some, "after": after, "head": head}
                )
                for thread_id, id, body in found:
                    if id > int(cursors[thread_id]):
                        bodies[thread_id].append(body)
        return {thread_id: Batch(bodies[thread_id], str(head)) for thread_id in behind}

    def forget(self, thread_ids: list[str]) -> None:
        with self._store.write(redoable=True) as connection:
            connection.execute(events.delete().where(events.c.thread_id.in_(thread_ids)))

    def prune(self) -> None:
        """Ids rise with time, so old rows are found from the front, with no index on time."""
        oldest = sa.select(events.c.id, events.c.created_at).order_by(events.c.id)
        expiry = time.time() - REPLAY_SECONDS
        while True:
            with self._store.read() as connection:
                first = connection.execute(oldest.limit(1)).first()
            if first is None or first.created_at >= expiry:
                return
            stale = (events.c.id < first.id + _PRUNE_ROWS) & (events.c.created_at < expiry)
            with self._store.write(redoable=True) as connection:
                connection.execute(events.delete().where(stale))
            time.sleep(0.001)
