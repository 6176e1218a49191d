"""What happened in a run or a thread, with its sub-agents, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from flask_agora.console import views
from flask_agora.console.queries import TranscriptQuery
from flask_agora.console.reading import Reading
from flask_agora.console.shapes import RunDetailView, SpanView, TraceView, TranscriptView
from flask_agora.features.replay import given
from flask_agora.messages import Message
from flask_agora.routing.bodies import page_of
from flask_agora.runs.views import message_views
from flask_agora.store import message_rows, rows
from flask_agora.store.tables.budgets import ledger
from flask_agora.store.tables.core import messages
from flask_agora.values.cost import to_usd
from flask_agora.values.records import Approval, Call, Run, Thread
from flask_agora.values.shapes import MessageView, Page

MAX_SUB_RUNS = 500

_r, _m = rows.runs.c, messages.c


@dataclass
class TraceSpan:
    """A line of a trace."""

    kind: str
    """``run``, ``model``, ``call`` or ``approval``."""
    name: str
    status: str
    start: float
    end: float | None
    """``None`` while it goes on."""
    details: Any
    """The view of its run, ledger entry, call or approval, according to ``kind``."""
    children: list["TraceSpan"] = field(default_factory=list)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "TraceSpan"]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)

    def view(self) -> SpanView:
        return {
            "kind": self.kind,
            "name": self.name,
            "status": self.status,
            **views.times(self.start, self.end),
            "details": self.details,
            "children": [child.view() for child in self.children],
        }


class Trace:
    """Some runs, all the runs that they started, and the rows of each."""

    def __init__(self, reading: Reading, roots: Sequence[Run]) -> None:
        self._reading, connection = reading, reading.connection
        below = _descendants(connection, [run.id for run in roots])
        self.complete = len(below) <= MAX_SUB_RUNS
        self.sub_runs = below[:MAX_SUB_RUNS]
        ids = [run.id for run in (*roots, *self.sub_runs)]
        spent = ledger.select().where(ledger.c.run_id.in_(ids)).order_by(ledger.c.id)
        self.entries = connection.execute(spent).all()
        self.calls = rows.calls.where(connection, rows.calls.c.run_id.in_(ids))
        self.approvals = rows.approvals.where(connection, rows.approvals.c.run_id.in_(ids))
        self._entries_of = _grouped(self.entries, "run_id")
        self._corrections_of = _grouped(self.entries, "corrects")
        self._calls_of = _grouped(self.calls, "run_id")
        self._approvals_of = _grouped(self.approvals, "run_id")
        self._children_of = _grouped(self.sub_runs, "parent_id")

    def span(self, run: Run) -> TraceSpan:
        children = [
            *(self._model(entry) for entry in self._entries_of[run.id] if not entry.corrects),
            *map(self._call, self._calls_of[run.id]),
            *map(self._approval, self._approvals_of[run.id]),
            *map(self.span, self._children_of[run.id]),
        ]
        children.sort(key=lambda span: span.start)
        details = views.run(self._reading, run)
        details["usage"]["costUsd"] = self.cost(self._entries_of[run.id])
        start = run.started_at or run.created_at
        return TraceSpan("run", run.agent, run.status, start, run.ended_at, details, children)

    def cost(self, entries: Sequence[Any]) -> float | None:
        """The cost in USD, with later corrections; ``None`` if any call's cost is unknown."""
        if any(each.cost is None and not self._corrections_of[each.id] for each in entries):
            return None
        return float(to_usd(sum(entry.cost or 0 for entry in entries)))

    def _model(self, entry: Any) -> TraceSpan:
        cost = self.cost([entry, *self._corrections_of[entry.id]])
        details = views.ledger_entry(entry) | {"costUsd": cost}
        start = entry.started_at or entry.created_at
        return TraceSpan("model", entry.model, entry.outcome, start, entry.created_at, details)

    def _call(self, call: Call) -> TraceSpan:
        start = call.started_at or call.ended_at or call.created_at
        details = views.whole_call(self._reading, call)
        return TraceSpan("call", call.tool, call.status, start, call.ended_at, details)

    def _approval(self, approval: Approval) -> TraceSpan:
        end = approval.decided_at or approval.settled_at
        details = views.approval(self._reading, approval)
        return TraceSpan(
            "approval", approval.tool, approval.status, approval.created_at, end, details
        )


def _grouped(items: Sequence[Any], attribute: str) -> defaultdict[str, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[getattr(item, attribute)].append(item)
    return groups


def _descendants(connection: sa.Connection, ids: list[str]) -> list[Run]:
    tree = sa.select(_r.id).where(_r.parent_id.in_(ids)).cte(recursive=True)
    tree = tree.union_all(sa.select(_r.id).join(tree, _r.parent_id == tree.c.id))
    found = connection.scalars(sa.select(tree.c.id).order_by(tree.c.id).limit(MAX_SUB_RUNS + 1))
    return rows.runs.where(connection, _r.id.in_(found.all()))


def _messages(reading: Reading, *conditions: Any, most: int | None = None) -> list[Message]:
    query = message_rows.SELECT.where(*conditions).limit(most)
    return message_rows.parse(reading.connection.execute(query))


def run_detail(reading: Reading, id: str) -> tuple[RunDetailView, TraceSpan]:
    run = reading.get(rows.runs, id, "run")
    reading.viewed(run)
    trace = Trace(reading, [run])
    span = trace.span(run)
    said = _messages(reading, _m.thread_id == run.thread_id, _m.run_id == id)
    detail: RunDetailView = {
        "run": span.details,
        "messages": message_views(said),
        "toolCalls": [child.details for child in span.children if child.kind == "call"],
        "approvals": [child.details for child in span.children if child.kind == "approval"],
        "children": [child.details for child in span.children if child.kind == "run"],
        "usage": [views.ledger_entry(entry) for entry in trace.entries if entry.run_id == id],
        "prompts": given.views_of(reading.connection, run),
        "totalCostUsd": trace.cost(trace.entries),
        "complete": trace.complete,
    }
    return detail, span


def transcript(reading: Reading, thread: Thread, query: TranscriptQuery) -> Page[MessageView]:
    """A page of stored messages, from the start. Each may be several in AG-UI's shape."""
    reading.viewed(thread)
    size = query.size(reading.runtime.settings.limits)
    after = _m.seq > int(query.cursor or 0)
    found = _messages(reading, _m.thread_id == thread.id, after, most=size + 1)
    next_cursor = str(found[size - 1].seq) if len(found) > size else None
    return {"items": message_views(found[:size]), "nextCursor": next_cursor}


def thread_detail(reading: Reading, id: str, query: TranscriptQuery) -> TranscriptView:
    thread = reading.get(rows.threads, id, "thread")
    page = transcript(reading, thread, query)
    return {
        "thread": views.thread(reading, thread),
        "messages": page["items"],
        "nextCursor": page["nextCursor"],
    }


def thread_trace(reading: Reading, thread: Thread, query: TranscriptQuery) -> TraceView:
    """A page of a thread's runs, from the first, each as a tree of spans."""
    reading.viewed(thread)
    size = query.size(reading.runtime.settings.limits)
    select = rows.runs.table.select().order_by(_r.number).limit(size + 1)
    select = select.where(_r.thread_id == thread.id, _r.number > int(query.cursor or 0))
    found = rows.runs.fetch(reading.connection, select)
    trace = Trace(reading, found[:size])
    page = page_of(found, size, lambda run: trace.span(run).view(), lambda run: str(run.number))
    return {**page, "complete": trace.complete}
