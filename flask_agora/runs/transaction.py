"""One transaction on a thread.

Whatever changes a thread, its runs, its calls or its approvals first locks the thread's row.
Sub-agents lock the user's thread, so a whole tree of runs has one lock and no lock order.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa
from blinker import NamedSignal
from flask import Flask

from flask_agora import signals
from flask_agora.host.identity import Requester
from flask_agora.host.settings import Settings
from flask_agora.messages import Message, clean_all
from flask_agora.runs import outbox
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.notifications.notices import Notice, Notices
from flask_agora.runs.outbox import Job, Place
from flask_agora.runs.state import is_awaited, stream_of
from flask_agora.store import message_rows, rows
from flask_agora.store.database import Store
from flask_agora.store.statements import Statement, Writing
from flask_agora.streams.writer import Writer, Writers
from flask_agora.values.errors import not_found
from flask_agora.values.events import Event
from flask_agora.values.records import Run, Thread

log = logging.getLogger(__name__)

_TENANTS_KEPT = 5000
_FENCED_UPDATE = rows.runs.update_where(rows.runs.c.epoch == sa.bindparam("fence"))
_TENANT = Statement(
    sa.select(rows.threads.c.tenant).where(rows.threads.c.id == sa.bindparam("key"))
)


class Fenced(Exception):
    """The run has a new holder, so the old holder's write is refused."""


def _require_holder(updated: int) -> None:
    if not updated:
        raise Fenced


class Transaction:
    """Threads and runs are written once, at the end; events go out only after the commit."""

    def __init__(self, source: "Transactions", connection: Writing, root: Thread) -> None:
        self.connection, self.root = connection, root
        self.app, self.settings, self._source = source.app, source.settings, source
        self.now = time.time()
        self._threads = {root.id: root}
        self._runs: dict[str, Run] = {}
        self._fences: dict[str, int] = {}
        self._unsaved: dict[str, Run] = {}
        self._new: set[str] = set()
        self._writers: dict[str | None, Writer] = {}
        self._events: list[tuple[Run | None, Event, int, bool]] = []
        self._afterwards: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    @property
    def database_now(self) -> float:
        return self._source.store.now()

    @property
    def lease_end(self) -> float:
        return self.database_now + self.settings.lease_seconds

    def is_live(self, lease_until: float | None) -> bool:
        return lease_until is not None and lease_until > self.database_now

    def thread(self, id: str) -> Thread:
        if id not in self._threads:
            thread = rows.threads.get(self.connection, id)
            if thread is None:
                raise not_found("thread")
            self._threads[id] = thread
        return self._threads[id]

    def add_thread(self, thread: Thread) -> None:
        thread.updated_at = self.now
        self._threads[thread.id] = thread
        self._new.add(thread.id)

    def run(self, id: str) -> Run:
        """Load a run. Call `save` after changing it."""
        run = self._runs.get(id) or rows.runs.get(self.connection, id)
        if run is None:
            raise not_found("run")
        return self.track(run)

    def runs(self, *conditions: Any) -> list[Run]:
        """Find runs. The conditions see rows as they were when this transaction began."""
        found = rows.runs.where(self.connection, *conditions, order=rows.runs.c.number)
        return [self.track(run) for run in found]

    def track(self, run: Run, writer: Writer | None = None) -> Run:
        if writer:
            self._writers[run.id] = writer
        self._fences.setdefault(run.id, run.epoch)
        return self._runs.setdefault(run.id, run)

    def add_run(self, run: Run) -> None:
        thread = self.thread(run.thread_id)
        run.number = thread.runs = thread.runs + 1
        self._new.add(run.id)
        self.save(self.track(run))

    def save(self, run: Run) -> None:
        self._unsaved[run.id] = run

    def add_message(self, thread: Thread, message: Message) -> None:
        message.seq = thread.last_seq = thread.last_seq + 1
        message.created_at = thread.updated_at = self.now
        message.parts = clean_all(message.parts)
        message_rows.insert(self.connection, thread, message)
        self.signal(signals.message_stored, thread=thread, message=message)

    def emit(
        self, run: Run | None, event: Event, segment: int = 0, *, thread_only: bool = False
    ) -> None:
        """Queue an event for the run's stream, or with no run, for the user's thread alone."""
        self._events.append((run, event, segment, thread_only))

    def schedule(
        self, job: Job, subject: str, *, at: float | None = None, place: Place | None = None
    ) -> None:
        """Put a job in the outbox, to start after the commit, or else ``at`` that time."""
        entry = outbox.add(
            self.connection,
            job,
            subject,
            place=place,
            tenant=self.root.tenant,
            thread_id=self.root.id,
            due_at=self.now + self.settings.lease_seconds if at is None else at,
        )
        if at is None:
            self.after(self._source.jobs.start_entry, entry)

    def unschedule(self, job: Job, subject: str) -> None:
        outbox.cancel(self.connection, job, subject, self.root.id)

    def notify(self, notice: Notice, run_id: str | None) -> None:
        """Give each notifier a notification, which links to the site that the run came from."""
        source, root = self._source, self.root
        if source.notices.wanted:
            run = self.run(run_id) if run_id else None
            # A damaged run's input is empty.
            origin = Requester(run).origin if run and run.input else None
            for entry in source.notices.add(
                self.connection, notice, root.scope, origin=origin, thread_id=root.id
            ):
                self.after(source.jobs.start_entry, entry)

    def start(self, job: Job, subject: str, place: Place | None = None) -> None:
        """Start a job after the commit, with no outbox entry. Only for work covered by a lease."""
        self.after(self._source.jobs.start, job, subject, place)

    def changed_status(self, run: Run) -> None:
        for listener in self._source.listeners:
            listener(self, run)

    def after(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call this once committed. A crash may lose it: `schedule` what must happen."""
        self._afterwards.append((function, arguments))

    def signal(self, signal: NamedSignal, **payload: Any) -> None:
        """Send a signal after the commit."""
        if signal.receivers:
            self.after(partial(signals.notify, signal, self.app, **payload))

    def _write(self) -> None:
        for run in self._unsaved.values():
            if run.id in self._new:
                rows.runs.insert(self.connection, run)
            else:
                changes = rows.runs.changes(run, fence=self._fences[run.id])
                _FENCED_UPDATE.write(self.connection, changes, then=_require_holder)
        for thread in self._threads.values():
            write = rows.threads.insert if thread.id in self._new else rows.threads.update
            write(self.connection, thread)

    def _announce(self) -> None:
        for run, event, segment, thread_only in self._events:
            self._writer(run).emit(event, segment, thread_only=thread_only)
        # Break the reference cycle through callbacks that hold this transaction.
        afterwards, self._afterwards = self._afterwards, []
        for function, arguments in afterwards:
            try:
                function(*arguments)
            except Exception:
                log.exception("Something that follows a commit failed.")

    def _writer(self, run: Run | None) -> Writer:
        key = run.id if run else None
        if key not in self._writers:
            self._writers[key] = self._source.writer(run or self.root)
        writer = self._writers[key]
        if thread := self._threads.get(stream_of(run)[0] if run else self.root.id):
            writer.last_seq = thread.last_seq
        return writer


@dataclass
class Transactions:
    app: Flask
    settings: Settings
    store: Store
    jobs: Jobs
    writers: Writers
    notices: Notices

    def __post_init__(self) -> None:
        self.listeners: list[Callable[[Transaction, Run], None]] = []
        """Called inside the transaction, whenever a run's status changes."""
        self._tenants: dict[str, str] = {}
        """Of the threads that were locked lately."""

    @contextmanager
    def begin(
        self, root: str | Thread, *, redoable: bool = False, tenant: str | None = None
    ) -> Iterator[Transaction]:
        """Lock the thread with this id, or store this new one. Its ``tenant`` saves a query."""
        if tenant is None:
            tenant = self._tenant_of(root) if isinstance(root, str) else root.tenant
        with self.store.write(redoable=redoable, tenant=tenant) as connection:
            thread = (
                rows.threads.get(connection, root, lock=True) if isinstance(root, str) else root
            )
            if thread is None:
                raise not_found("thread")
            self._remember(thread)
            tx = Transaction(self, connection, thread)
            if thread is root:
                tx.add_thread(thread)
            yield tx
            tx._write()
        tx._announce()

    def _remember(self, thread: Thread) -> None:
        if len(self._tenants) >= _TENANTS_KEPT:
            self._tenants = {}
        self._tenants[thread.id] = thread.tenant

    def _tenant_of(self, thread_id: str) -> str | None:
        known = self._tenants.get(thread_id)
        if known is not None or self.store.shares is None:
            return known
        with self.store.read() as connection:
            found = _TENANT.rows(connection, {"key": thread_id})
        return found[0][0] if found else None

    def writer(self, subject: Run | Thread) -> Writer:
        if isinstance(subject, Thread):
            return self.writers.new(subject.id)
        return self.writers.new(*stream_of(subject), subject.id if is_awaited(subject) else None)
