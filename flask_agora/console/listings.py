"""Pages of runs, threads, calls and approvals. Ids sort by time, so an id is the cursor."""

import time
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from flask_agora.console import views
from flask_agora.console.queries import ApprovalFilter, CallFilter, Listing, RunFilter, Span
from flask_agora.console.reading import Reading
from flask_agora.cost import to_usd
from flask_agora.features.rollups import SPEND, uncounted
from flask_agora.messages import Json
from flask_agora.records import Approval
from flask_agora.store import rows
from flask_agora.store.tables.money import ledger
from flask_agora.web.bodies import page_of

_r, _t, _c, _a = rows.runs.c, rows.threads.c, rows.calls.c, rows.approvals.c
_ID = attrgetter("id")
_EXCERPT = 200


def _during(table: sa.Table, span: Span) -> Iterator[Any]:
    """An id begins with the microsecond in which it was made."""
    if span.since is not None:
        yield table.c.id >= f"{span.since * 10**6:013x}"
    if span.until is not None:
        yield table.c.id < f"{span.until * 10**6:013x}"


def _matching(reading: Reading, table: sa.Table, filters: Json) -> Iterator[Any]:
    """``filters`` has the most selective first."""
    yield reading.within(table.c.tenant)
    given = [(table.c[name], value) for name, value in filters.items() if value is not None]
    for position, (column, value) in enumerate(given):
        # SQLite has no statistics to choose an index by, so it is left only the first one.
        hidden = position and reading.runtime.store.dialect == "sqlite"
        yield (column + "" if hidden else column) == value


def _newest(
    reading: Reading,
    table: sa.Table,
    select: sa.Select[Any],
    query: Listing | CallFilter,
    filters: Json,
    view: Callable[[Reading, Any], Json],
) -> Json:
    """Counted and uncounted rows are in different indexes, so each gives a page to merge."""
    size = query.size(reading.runtime.settings.limits)
    select = select.where(*_during(table, query)).order_by(table.c.id.desc()).limit(size + 1)
    if query.cursor:
        select = select.where(table.c.id < query.cursor)
    select = select.where(*_matching(reading, table, filters))
    halves = uncounted(table), table.c.uncounted.is_(None)
    found = [row for half in halves for row in reading.connection.execute(select.where(half))]
    found.sort(key=_ID, reverse=True)
    return page_of(found, size, lambda row: view(reading, row), _ID)


def _of_thread(column: Any) -> sa.ScalarSelect[Any]:
    return sa.select(column).where(_t.id == _r.thread_id).scalar_subquery()


def runs(reading: Reading, query: RunFilter) -> Json:
    bulky = ("input", "state", "hold", "text")
    select = sa.select(*(c for c in _r if c.name not in bulky), _of_thread(_t.title).label("title"))
    filters = {"owner": query.actor, "status": query.status, "agent": query.agent}

    def view(reading: Reading, row: Any) -> Json:
        return views.run(reading, row, threadTitle=row.title)

    page = _newest(reading, rows.runs.table, select, query, filters, view)
    _correct_costs(reading, {run["id"]: run["usage"] for run in page["items"]})
    return page


def _correct_costs(reading: Reading, usages: dict[str, Json]) -> None:
    """A run keeps the cost that it ended with. Only the ledger knows of later corrections."""
    run_id = ledger.c.run_id
    sums = sa.select(run_id, SPEND.measures["cost"], SPEND.measures["unpriced"]).group_by(run_id)
    for id, cost, unpriced in reading.connection.execute(sums.where(run_id.in_(usages))):
        usages[id]["costUsd"] = None if unpriced else float(to_usd(int(cost)))


def threads(reading: Reading, query: Listing) -> Json:
    """By their latest runs, which spares every turn an index on the time of a thread's last use."""
    latest = _r.thread_id == _r.root_thread_id, _r.number >= _of_thread(_t.runs)
    select = sa.select(_r.id, _r.thread_id, _r.status).where(*latest)
    filters = {"owner": query.actor}
    page = _newest(reading, rows.runs.table, select, query, filters, lambda _, row: row._asdict())
    ids = [run["thread_id"] for run in page["items"]]
    found = {thread.id: thread for thread in rows.threads.where(reading.connection, _t.id.in_(ids))}
    page["items"] = [
        views.thread(reading, found[run["thread_id"]], status=run["status"])
        for run in page["items"]
    ]
    return page


def calls(reading: Reading, query: CallFilter) -> Json:
    bulky = ("arguments", "result", "state")
    error = sa.case((_c.status.in_(("failed", "denied")), sa.func.substr(_c.result, 1, _EXCERPT)))
    select = sa.select(*(c for c in _c if c.name not in bulky), error.label("error"))
    filters = {"status": query.status, "tool": query.tool}

    def view(reading: Reading, row: Any) -> Json:
        return views.call(reading, row, error=row.error)

    return _newest(reading, rows.calls.table, select, query, filters, view)


def find_approvals(reading: Reading, query: ApprovalFilter) -> tuple[list[Approval], int]:
    """A page and one more, and the page's size. Pending ones come oldest first."""
    table, size = rows.approvals.table, query.size(reading.runtime.settings.limits)
    filters = {"owner": query.actor, "status": query.status}
    select = table.select().where(*_matching(reading, table, filters))
    select = select.where(*_during(table, query)).limit(size + 1)
    if query.status == "pending":
        select = select.where(_a.expires_at > time.time(), _a.id > (query.cursor or ""))
        select = select.order_by(_a.id)
    else:
        select = select.where(_a.id < query.cursor) if query.cursor else select
        select = select.order_by(_a.id.desc())
    return rows.approvals.fetch(reading.connection, select), size


def approvals(reading: Reading, query: ApprovalFilter) -> Json:
    return page_of(*find_approvals(reading, query), lambda each: views.approval(reading, each), _ID)


def count_approvals(reading: Reading, status: str, most: int) -> int:
    conditions = [reading.within(_a.tenant), _a.status == status]
    if status == "pending":
        conditions.append(_a.expires_at > time.time())
    some = sa.select(_a.id).where(*conditions).limit(most).subquery()
    return reading.connection.scalar(sa.select(sa.func.count()).select_from(some)) or 0
