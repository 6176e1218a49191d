"""Finds in the store what a crash, a lost job or the clock has left to do."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from flask_agora.loop.actions import executor
from flask_agora.runs.transaction import Fenced, change
from flask_agora.store import rows
from flask_agora.values.errors import Refusal
from flask_agora.values.records import Approval, Run

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

_BATCH = 200


def sweep(runtime: Runtime) -> Counter[str]:
    """Safe in any number of processes at once. Returns how many of each thing it did."""
    done: Counter[str] = Counter()
    kinds: list[tuple[rows.Rows[Any], Any, Callable[[Runtime, Any], str | None]]] = [
        (rows.approvals, rows.approvals.c.due_at, _tend_approval),
        (rows.runs, rows.runs.c.lease_until, _tend_run),
    ]
    for table, column, tend in kinds:
        for record in _due(runtime, table, column):
            try:
                if what := tend(runtime, record):
                    done[what] += 1
            except (Fenced, Refusal):
                log.info("%s changed or went while it was being swept.", record.id)
    runtime.hub.log.prune()
    runtime.hooks.observe("sweep")
    return done


def _due(runtime: Runtime, table: rows.Rows[Any], column: Any) -> Iterator[Any]:
    query = table.table.select().where(column <= time.time()).order_by(column, table.c.id)
    page = query
    while True:
        with runtime.store.read() as connection:
            found = table.fetch(connection, page.limit(_BATCH))
        yield from found
        if len(found) < _BATCH:
            return
        last = getattr(found[-1], column.name)
        page = query.where((column > last) | ((column == last) & (table.c.id > found[-1].id)))


def _tend_approval(runtime: Runtime, seen: Approval) -> str | None:
    with change(runtime, seen.thread_id) as tx:
        approval = rows.approvals.get(tx.connection, seen.id, lock=True)
        if approval is None or approval.due_at is None or approval.due_at > tx.now:
            return None
        return executor.tend(tx, approval)


def _tend_run(runtime: Runtime, seen: Run) -> str | None:
    if runtime.leases.holder_of(seen):
        return None
    runtime.dispatch(seen)
    return "runs recovered"
