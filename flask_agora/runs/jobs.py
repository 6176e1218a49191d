"""Work for `rq worker`, or without Redis for a few threads.

A job carries ids only and claims its row in SQL, so one that is lost or doubled is harmless.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

log = logging.getLogger(__name__)

ENTRY_POINT = "flask_agora.worker.perform"
_DAY = 24 * 3600
Job = Callable[..., Any]
"""A function at the top of a module, called as ``job(runtime, *ids)``."""


class Jobs:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._waiting: set[str] = set()
        self._slots = threading.Semaphore(runtime.settings.job_threads)

    def enqueue(self, job: Job, *ids: str) -> None:
        """Does nothing if the same job is still waiting for its turn."""
        name = ":".join(("agora:job", job.__name__, *ids))
        runtime = self._runtime
        if runtime.eager:
            runtime.tasks.spawn(job, runtime, *ids)
        elif runtime.redis is not None:
            self._send(name, job, ids)
        elif name not in self._waiting:
            self._waiting.add(name)
            runtime.tasks.spawn(self._run_here, name, job, ids)

    def queue(self) -> Any:
        from rq import Queue

        return Queue(self._runtime.settings.queue, connection=self._runtime.redis)

    def _send(self, name: str, job: Job, ids: tuple[str, ...]) -> None:
        from redis import RedisError

        try:
            queue = self.queue()
            # Ids cannot be reused: RQ would delete a waiting job when its running namesake ends.
            last = queue.connection.get(name)
            if last is None or queue.get_job_position(last.decode()) is None:
                job_id = queue.enqueue(
                    ENTRY_POINT,
                    args=(f"{job.__module__}:{job.__name__}", *ids),
                    description=name,
                    # Tools have timeouts of their own, and RQ's would cut an action in half.
                    job_timeout=-1,
                    result_ttl=0,
                    failure_ttl=_DAY,
                ).id
                queue.connection.set(name, job_id, ex=_DAY)
        except RedisError as error:
            log.warning("Could not enqueue %s, which will be sent again: %r", name, error)

    def _run_here(self, name: str, job: Job, ids: tuple[str, ...]) -> None:
        with self._slots:
            self._waiting.discard(name)
            # An action begun now could be cut off. A sweep elsewhere sends the job again.
            if not self._runtime.shutdown.begun:
                job(self._runtime, *ids)
