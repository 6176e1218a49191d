"""The faults of the soak that come from outside a process."""

import contextlib
import os
import signal
from collections import Counter

from tests.faults.tools import KINDS, is_confirmed
from tests.support.services import wait_until


class Saboteur:
    def __init__(self, shop, web, workers, postgres, redis, trapper, random):
        self.shop, self.web, self.workers, self.trapper = shop, web, workers, trapper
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
        busy = self._in_an_action(confirmed=True)
        processes = wait_until(self._web_processes_awake)
        with contextlib.suppress(ProcessLookupError):
            os.kill(busy if busy in processes else self.random.choice(processes), signal.SIGKILL)

    def _web_processes_awake(self):
        """A frozen process is spared, since its waking is the point."""
        self.trapper.wake_those_due()
        return sorted(set(self.web.children()) - self.trapper.held())

    def _kill_workers(self):
        self._in_an_action(confirmed=False)
        for worker in self.workers:
            if not (worker.running and self.trapper.held() & set(worker.children())):
                worker.kill()

    def _crash(self, server):
        server.kill()
        server.start()

    def _in_an_action(self, *, confirmed):
        """Wait a moment for the worst time to strike, and return the process that is at it."""
        known = len(self.shop.effects())
        tools = [tool for tool in KINDS if tool != "lookup" and is_confirmed(tool) == confirmed]

        def begun():
            return [each["pid"] for each in self.shop.effects()[known:] if each["tool"] in tools]

        with contextlib.suppress(AssertionError):
            return wait_until(begun, 1)[0]
