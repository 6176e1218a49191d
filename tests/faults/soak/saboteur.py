"""The faults of the soak."""

import contextlib
import os
import signal
from collections import Counter

from tests.support.services import wait_until


class Saboteur:
    def __init__(self, shop, web, workers, postgres, redis, random):
        self.shop, self.web, self.workers = shop, web, workers
        self.postgres, self.redis, self.random = postgres, redis, random
        self.faults = Counter()
        self._next = []

    def strike(self):
        """Each kind of fault comes once in a round, in a shuffled order."""
        if not self._next:
            self._next = [
                ("web processes killed", self._kill_web),
                ("web processes killed", self._kill_web),
                ("kills of both RQ workers", self._kill_workers),
                ("Redis flushes", self.redis.flush),
                ("Redis restarts", lambda: self._crash(self.redis)),
                ("PostgreSQL restarts", lambda: self._crash(self.postgres)),
            ]
            self.random.shuffle(self._next)
        name, fault = self._next.pop()
        fault()
        self.faults[name] += 1
        return name

    def restart_workers(self):
        """As a supervisor would."""
        for worker in self.workers:
            worker.start(wait=False)

    def _kill_web(self):
        busy = self._in_an_action("confirm")
        processes = wait_until(self.web.children)
        with contextlib.suppress(ProcessLookupError):
            os.kill(busy if busy in processes else self.random.choice(processes), signal.SIGKILL)

    def _kill_workers(self):
        self._in_an_action("propose", "notify")
        for worker in self.workers:
            worker.kill()

    def _crash(self, server):
        server.kill()
        server.start()

    def _in_an_action(self, *tools):
        """Wait a moment for the worst time to strike, and return the process that is at it."""
        known = len(self.shop.effects())

        def begun():
            return [each["pid"] for each in self.shop.effects()[known:] if each["tool"] in tools]

        with contextlib.suppress(AssertionError):
            return wait_until(begun, 1)[0]
