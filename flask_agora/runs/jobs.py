"""Runs jobs inline, on a thread, or in `rq worker`. Without Redis, threads replace the worker.

A job carries one id and claims its row in SQL, so a duplicate job is harmless.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from flask import Flask

from flask_agora.host.settings import Settings
from flask_agora.host.tasks import Shutdown, Tasks
from flask_agora.runs import outbox
from flask_agora.runs.outbox import Job, OutboxEntry, Place
from flask_agora.store.database import Store

log = logging.getLogger(__name__)

ENTRY_POINT = "flask_agora.worker.perform"
AGAIN = True
"""What a handler returns to keep its outbox entry, so that it is called again later."""
_DAY = 24 * 3600

Handler = Callable[[str], bool | None]


class Jobs:
    def __init__(
        self,
        app: Flask,
        settings: Settings,
        store: Store,
        tasks: Tasks,
        shutdown: Shutdown,
        redis: Any,
    ) -> None:
        self.redis = redis
        self._app, self._settings, self._store = app, settings, store
        self._tasks, self._shutdown = tasks, shutdown
        self._handlers: dict[str, tuple[Job, Handler]] = {}
        self._pending: set[str] = set()
        self._slots = threading.Semaphore(settings.job_threads)

    @property
    def eager(self) -> bool:
        return self._settings.is_eager(self._app)

    def eagerly(self) -> AbstractContextManager[None]:
        """Wrap whatever starts work, so that in eager mode the work is done on return."""
        return self._tasks.wait_on_exit() if self.eager else nullcontext()

    def handle(self, job: Job, handler: Handler) -> None:
        self._handlers[job.name] = job, handler

    def start(self, job: Job, subject: str, place: Place | None = None) -> None:
        """Start a job without a new outbox entry, for work that already has an entry or a lease."""
        self._dispatch(place or job.place, job.name, subject, "")

    def start_entry(self, entry: OutboxEntry) -> None:
        self._dispatch(entry.place, entry.job, entry.subject, entry.id)

    def start_due(self) -> Iterator[Job]:
        """Start the jobs whose time has come, or whose last start was lost, and yield each."""
        for entry in outbox.due(self._store):
            job = self._handlers[entry.job][0] if entry.job in self._handlers else None
            # The entry of a disabled feature waits until the feature is enabled again.
            backoff = job is None or job.backs_off
            if (
                outbox.postpone(self._store, entry, self._settings.lease_seconds, backoff=backoff)
                and job
            ):
                try:
                    self.start_entry(entry)
                except Exception:
                    log.exception("The job %s failed on %s.", entry.job, entry.subject)
                yield job

    def run(self, name: str, subject: str = "", entry_id: str = "") -> None:
        if name not in self._handlers:
            log.warning("There is no job named %r here. If it is owed, it is sent again.", name)
        elif not self._handlers[name][1](subject) and entry_id:
            outbox.remove(self._store, entry_id)

    def queue(self) -> Any:
        from rq import Queue

        return Queue(self._settings.queue, connection=self.redis)

    def _dispatch(self, place: Place, name: str, subject: str, entry_id: str) -> None:
        key, job = f"agora:job:{name}:{subject}", (name, subject, entry_id)
        if place == "inline":
            self.run(*job)
        elif place == "task" or self.eager:
            # Skip duplicates: the sweeper resends an entry while its job waits, as in an outage.
            if entry_id not in self._pending:
                self._pending.update([entry_id] if entry_id else ())
                self._tasks.spawn(self._run_as_a_task, job)
        elif self.redis is not None:
            self._enqueue(key, job)
        elif key not in self._pending:
            self._pending.add(key)
            self._tasks.spawn(self._run_in_a_slot, key, job)

    def _run_as_a_task(self, job: tuple[str, str, str]) -> None:
        try:
            self.run(*job)
        finally:
            self._pending.discard(job[2])

    def _enqueue(self, key: str, job: tuple[str, str, str]) -> None:
        """Does nothing if the same job is still in the queue."""
        from redis import RedisError

        try:
            queue = self.queue()
            # Job ids cannot be reused: RQ deletes a queued job when a running one with its id ends.
            last = queue.connection.get(key)
            if last is None or queue.get_job_position(last.decode()) is None:
                job_id = queue.enqueue(
                    ENTRY_POINT,
                    args=job,
                    description=key,
                    # Tools have timeouts of their own, and RQ's would cut an action in half.
                    job_timeout=-1,
                    result_ttl=0,
                    failure_ttl=_DAY,
                ).id
                queue.connection.set(key, job_id, ex=_DAY)
        except RedisError as error:
            log.warning("Could not enqueue %s, which will be sent again: %r", key, error)

    def _run_in_a_slot(self, key: str, job: tuple[str, str, str]) -> None:
        with self._slots:
            self._pending.discard(key)
            # An action begun now could be cut off. A sweep elsewhere sends the job again.
            if not self._shutdown.begun:
                self.run(*job)
