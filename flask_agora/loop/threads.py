"""What an owner can do with threads. Another owner's thread is treated as not found."""

import hashlib
from dataclasses import dataclass

import sqlalchemy as sa
from flask import Flask

from flask_agora.budgets.rate_limits import RateLimits
from flask_agora.governance.approvals import settlement
from flask_agora.loop.ratings import rate
from flask_agora.loop.stopping import Stopper
from flask_agora.messages import Json, Message, encode
from flask_agora.runs.hooks import Hooks
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.outcomes import CallOutcome
from flask_agora.runs.results import CutResults
from flask_agora.runs.state import Progress
from flask_agora.runs.transaction import Transactions
from flask_agora.runs.views import attachment_views, message_views, run_view, thread_view
from flask_agora.store import message_rows, rows
from flask_agora.store.database import Store
from flask_agora.store.tables.core import messages
from flask_agora.values.actors import Actor
from flask_agora.values.errors import Refusal, not_found
from flask_agora.values.events import iso
from flask_agora.values.records import ENDED, Run, Thread
from flask_agora.values.shapes import QueuedView, ResultView, ThreadDetailView

_t, _r, _m = rows.threads.c, rows.runs.c, messages.c


def scoped_key(actor: Actor, key: str) -> str:
    """Namespace a client's key by owner, so that two owners' keys never collide."""
    return hashlib.sha256(ascii((actor.tenant, actor.owner, key)).encode()).hexdigest()[:32]


@dataclass
class Threads:
    app: Flask
    store: Store
    transactions: Transactions
    jobs: Jobs
    hooks: Hooks
    stopper: Stopper
    rate_limits: RateLimits

    def text_digest(self, actor: Actor, text: str) -> str:
        """A hash of a message as sent, keyed so that a redacted value cannot be guessed."""
        return scoped_key(actor, ascii((self.app.secret_key, text)))

    def find(self, actor: Actor, id: str, *, made_up: bool = False) -> Thread | None:
        with self.store.read() as connection:
            thread = rows.threads.get_owned(connection, id, actor.scope)
            if thread is None and made_up:
                found = rows.threads.where(connection, _t.alias == scoped_key(actor, id))
                thread = found[0] if found else None
        return thread if thread and not (thread.deleted_at or thread.root_id) else None

    def owned(self, actor: Actor, id: str) -> Thread:
        """The actor's thread, by its id or by the id that their client chose."""
        thread = self.find(actor, id, made_up=True)
        if thread is None:
            raise not_found("thread")
        return thread

    def owned_run(self, actor: Actor, id: str) -> Run:
        with self.store.read() as connection:
            run = rows.runs.get_owned(connection, id, actor.scope)
            thread = run and rows.threads.get(connection, run.root_thread_id)
        if not (run and thread) or thread.deleted_at:
            raise not_found("run")
        return run

    def run_result(self, actor: Actor, id: str) -> ResultView:
        run = self.owned_run(actor, id)
        with self.store.read() as connection:
            return run_view(connection, run)

    def listing(self, actor: Actor, before: tuple[float, str] | None, limit: int) -> list[Thread]:
        """The most recently used first."""
        query = (
            rows.threads.table.select()
            .where(rows.owned(rows.threads.table, actor.scope), ~_t.hidden, _t.deleted_at.is_(None))
            .order_by(_t.updated_at.desc(), _t.id.desc())
            .limit(limit)
        )
        if before:
            time, id = before
            query = query.where(_t.updated_at <= time, (_t.updated_at < time) | (_t.id < id))
        with self.store.read() as connection:
            return rows.threads.fetch(connection, query)

    def detail(self, thread: Thread) -> ThreadDetailView:
        with self.store.read() as connection:
            stored = message_rows.read(connection, thread.id)
        return {
            **thread_view(thread),
            "messages": message_views(stored),
            "queue": self.queue(thread),
        }

    def queue(self, thread: Thread) -> list[QueuedView]:
        if not thread.queued:
            return []
        with self.store.read() as connection:
            waiting = _r.thread_id == thread.id, _r.status == "queued"
            runs = rows.runs.where(connection, *waiting, order=_r.number)
        return [_queued_view(run) for run in runs]

    def withdraw(self, thread: Thread, run_id: str) -> None:
        with self.transactions.begin(thread.id) as tx:
            run = tx.run(run_id)
            if run.thread_id != thread.id:
                raise not_found("run")
            if run.status != "queued":
                raise Refusal(409, "not_queued", "That message is no longer queued.")
            self.stopper.stop(tx, run, "cancelled")

    def update(self, thread: Thread, **values: str | None) -> Thread:
        with self.transactions.begin(thread.id) as tx:
            for name, value in values.items():
                setattr(tx.root, name, value)
        return tx.root

    def delete(self, thread: Thread) -> None:
        """Hide a thread and stop its work. Its rows stay until they are pruned or erased."""
        with self.jobs.eagerly(), self.transactions.begin(thread.id) as tx:
            tx.root.deleted_at, tx.root.alias = tx.now, None
            others = sa.select(_t.id).where(_t.root_id == thread.id)
            ids = [thread.id, *tx.connection.scalars(others)]
            live = tx.runs(_r.thread_id.in_(ids), _r.status.not_in(ENDED))
            # Stop queued runs first, or stopping the active run would start one.
            for run in sorted(live, key=lambda run: run.status != "queued"):
                self.stopper.stop(tx, run, "cancelled")
            column = rows.approvals.c
            pending = column.thread_id == thread.id, column.status == "pending"
            for approval in rows.approvals.where(tx.connection, *pending):
                settlement.settle(tx, approval, CallOutcome("cancelled", ""))

    def fork(self, thread: Thread, message_id: str | None) -> Thread:
        """Copy the messages up to this one into a new thread, each call with its result."""
        with self.store.read() as connection:
            stored = message_rows.read(connection, thread.id)
        end = len(stored) if message_id is None else _index_of(stored, message_id) + 1
        kept = stored[:end]
        last = next((message for message in reversed(kept) if message.role != "note"), None)
        if last and last.calls:
            answer = next((message for message in stored[end:] if message.role == "tool"), None)
            kept = [*kept, answer] if answer else [m for m in kept if m is not last]
        message_rows.require_whole(kept)
        copy = Thread(
            **thread.scope,
            title=thread.title,
            agent=thread.agent,
            persona=thread.persona,
            model=thread.model,
            last_seq=kept[-1].seq if kept else 0,
        )
        CutResults(copy).exist = CutResults(thread).exist
        size = sum(len(encode(message.parts)) for message in kept)
        with self.transactions.begin(copy) as tx:
            self.rate_limits.admit_send(tx, size, from_code=False, runs=False)
            if kept:
                message_rows.insert(tx.connection, copy, *kept)
            for hook in self.hooks.fork:
                hook(tx, thread, copy)
        return copy

    def give_feedback(self, thread: Thread, message_id: str, feedback: Json | None) -> None:
        with self.transactions.begin(thread.id) as tx:
            rate(tx, message_id, feedback)


def _queued_view(run: Run) -> QueuedView:
    message = Message("user", **Progress(run).message or {"parts": []})
    view: QueuedView = {
        "runId": run.id,
        "message": message.text,
        "createdAt": iso(run.created_at),
    }
    if files := attachment_views(message):
        view["attachments"] = files
    return view


def _index_of(stored: list[Message], message_id: str) -> int:
    for index, message in enumerate(stored):
        if message_id == message.id or any(p.get("id") == message_id for p in message.parts):
            return index
    raise not_found("message")
