"""Keeps the console's totals up to date, outside the turns that change them.

Ledger rows, runs and calls are written as ``uncounted``. A sweep adds the final ones to the rollups
and clears that mark in one transaction, so each is counted once whenever it commits. A total is its
rollup plus the rows that still have the mark.
"""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from flask_agora.features.rollups.tables import rollups, spenders
from flask_agora.runs.hook_protocols import Erases, OnSweep
from flask_agora.store import counters
from flask_agora.store.database import Store
from flask_agora.store.tables.budgets import ledger
from flask_agora.store.tables.core import calls, runs
from flask_agora.values.actors import DataSubject

ALL_TIME = 0
EVERY_TENANT = "\x1fall"
"""No tenant can be named so, since a name must be printable."""
NOBODY = ""
"""The actor of spend that was no user's, or whose user has been erased."""
RANKED = ("actor", "tenant")
"""The kinds that `spenders` holds: in their own tenant alone, and under no status."""
MEASURES = [column.name for column in rollups.c if not column.primary_key]

_BATCH = 500
_BATCHES_A_SWEEP = 40
"""The same thread sweeps leases, so a backlog must not occupy it for long."""
_PAUSE_SECONDS = 0.02
"""Between batches, so that turns get SQLite's write lock and gevent's hub."""
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_LOCK = "rollups"


class Key(NamedTuple):
    kind: str
    """What ``name`` names: a model, actor, agent, error or tool. A tenant's own has no name."""
    within: str
    """A tenant, or `EVERY_TENANT`."""
    period: int
    """A UTC day such as 20270131, a month such as 202701, or `ALL_TIME`."""
    name: str
    status: str


Sums = Counter[str]
Totals = defaultdict[Key, Sums]


@dataclass(frozen=True, eq=False)
class CountedTable:
    table: sa.Table
    final: sa.ColumnElement[bool]
    """The condition that a row is final."""
    names: dict[str, str]
    """For each kind of total that it feeds, the column that gives the name."""
    status: str
    measures: dict[str, Any]


def _timings(table: sa.Table) -> dict[str, Any]:
    seconds = table.c.ended_at - table.c.started_at
    # Rounded for each row, so that a sum does not depend on how rows fell into batches.
    milliseconds = sa.func.floor(sa.func.coalesce(seconds, 0) * 1000 + 0.5)
    return {
        "number": sa.func.count(),
        "timed": sa.func.count(seconds),
        "milliseconds": sa.func.sum(milliseconds),
    }


def _rows_where(condition: Any) -> Any:
    return sa.func.count(sa.case((condition, 1)))


SPEND = CountedTable(
    ledger,
    final=sa.true(),
    names={"model": "model", "actor": "owner", "tenant": ""},
    status="outcome",
    measures={
        # A correction does not count as a call. It may price a call that had no price.
        "number": _rows_where(ledger.c.corrects.is_(None)),
        "unpriced": _rows_where(ledger.c.cost.is_(None))
        - _rows_where(ledger.c.outcome == "priced"),
        **{name: sa.func.sum(ledger.c[name]) for name in (*_TOKENS, "cost")},
        "tokens": sa.func.sum(sum(ledger.c[name] for name in _TOKENS)),
    },
)
RUNS = CountedTable(
    runs,
    final=runs.c.ended_at.is_not(None),
    names={"agent": "agent", "error": "error_code"},
    status="status",
    measures=_timings(runs),
)
CALLS = CountedTable(
    calls,
    final=calls.c.ended_at.is_not(None) & calls.c.status.not_in(("proposed", "unknown")),
    names={"tool": "tool"},
    status="status",
    measures=_timings(calls),
)


def period_of(day: date) -> int:
    return day.year * 10_000 + day.month * 100 + day.day


def in_month(day: int) -> int:
    return day // 100


def uncounted(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.uncounted == sa.true()


@functools.cache
def _grouped(source: CountedTable) -> sa.Select[Any]:
    column = source.table.c
    day = sa.func.floor(column.created_at / sa.literal_column("86400", sa.Double))
    names = [column[name] for name in ("tenant", source.status, *source.names.values()) if name]
    sums = (measure.label(name) for name, measure in source.measures.items())
    return sa.select(day.label("day"), *names, *sums).group_by(day, *names)


def add_up(connection: sa.Connection, source: CountedTable, *conditions: Any) -> Totals:
    """What these rows add to each rollup."""
    totals: Totals = defaultdict(Counter)
    for row in connection.execute(_grouped(source).where(*conditions)).mappings():
        sums = {name: int(row[name] or 0) for name in source.measures}
        for key in _keys(source, row):
            totals[key].update(sums)
    return totals


def _keys(source: CountedTable, row: sa.RowMapping) -> Iterator[Key]:
    day = period_of(date(1970, 1, 1) + timedelta(int(row["day"])))
    for kind, column in source.names.items():
        name = row[column] if column else ""
        if name is None:
            continue
        for period in (day, in_month(day), ALL_TIME):
            if kind in RANKED:
                yield Key(kind, row["tenant"], period, name, "")
            else:
                yield Key(kind, row["tenant"], period, name, row[source.status])
                yield Key(kind, EVERY_TENANT, period, name, row[source.status])


@functools.cache
def _increment(table: sa.Table, dialect: str) -> sa.Insert:
    if dialect == "mysql":
        insert = mysql.insert(table)
        sums = {name: table.c[name] + insert.inserted[name] for name in MEASURES}
        return insert.on_duplicate_key_update(sums)
    upsert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    sums = {name: table.c[name] + upsert.excluded[name] for name in MEASURES}
    statement: sa.Insert = upsert.on_conflict_do_update(index_elements=table.primary_key, set_=sums)
    return statement


class Rollups(OnSweep, Erases):
    def __init__(self, store: Store) -> None:
        self._store = store

    def sweep(self) -> None:
        for source in (SPEND, RUNS, CALLS):
            for _ in range(_BATCHES_A_SWEEP):
                if self._count(source, source.final) < _BATCH:
                    break
                time.sleep(_PAUSE_SECONDS)

    def erase(self, subject: DataSubject, thread_ids: Sequence[str] | None) -> None:
        """Count what is about to go, and take an erased actor's id off the totals."""
        for source in (SPEND, RUNS, CALLS):
            ready = source.final
            if source is CALLS and thread_ids:  # These calls will never be closed now.
                ready |= calls.c.ended_at.is_not(None) & calls.c.thread_id.in_(thread_ids)
            while self._count(source, ready) == _BATCH:
                pass
        if thread_ids is None:
            self._forget(subject.tenant, subject.owner)

    def _count(self, source: CountedTable, condition: Any) -> int:
        table = source.table
        batch = sa.select(table.c.id).where(uncounted(table), condition).order_by(table.c.id)
        with self._store.read() as connection:
            if connection.scalar(batch.limit(1)) is None:
                return 0
        with self._locked() as connection:
            # A row that a turn has locked is left for later, so the two never deadlock.
            ids = connection.scalars(batch.limit(_BATCH).with_for_update(skip_locked=True)).all()
            self._store_sums(connection, add_up(connection, source, table.c.id.in_(ids)))
            connection.execute(table.update().where(table.c.id.in_(ids)).values(uncounted=None))
        return len(ids)

    def _forget(self, tenant: str, owner: str | None) -> None:
        column = spenders.c
        theirs = [column.kind == "actor", column.within == tenant]
        theirs.append(column.name != NOBODY if owner is None else column.name == owner)
        sums = (sa.func.sum(column[name]).label(name) for name in MEASURES)
        query = sa.select(column.period, *sums).where(*theirs).group_by(column.period)
        totals: Totals = defaultdict(Counter)
        with self._locked() as connection:
            for row in connection.execute(query).mappings():
                key = Key("actor", tenant, row["period"], NOBODY, "")
                totals[key].update({name: int(row[name]) for name in MEASURES})
            connection.execute(spenders.delete().where(*theirs))
            self._store_sums(connection, totals)

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        """A transaction that holds the lock on the rollups."""
        with self._store.write() as connection:
            counters.lock(connection, _LOCK)
            yield connection

    def _store_sums(self, connection: sa.Connection, totals: Totals) -> None:
        rows = defaultdict(list)
        for key, sums in totals.items():
            row = key._asdict() | {name: sums[name] for name in MEASURES}
            rows[spenders if key.kind in RANKED else rollups].append(row)
        for table, values in rows.items():
            connection.execute(_increment(table, self._store.dialect), values)
