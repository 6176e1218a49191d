"""The faults of the soak that come from outside a process."""

import contextlib
import os
import signal
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import psutil

from tests.faults.tools import KINDS, is_confirmed
from tests.support.services import wait_until


class Strike(NamedTuple):
    name: str
    start: float
    end: float


class Saboteur:
    def __init__(self, site, trapper, greedy, random):
        self.shop, self.web, self.workers = site.shop, site.web, site.workers
        self.site, self.trapper, self.random = site, trapper, random
        self.local_faults = {
            "web processes killed": self._kill_web,
            "web processes frozen": self._freeze_web,
            "kills of all RQ workers": self._kill_workers,
            "freezes of all RQ workers": partial(self._freeze, *site.workers),
            "bad rows": self._plant_a_bad_row,
            "deploys": self._deploy,
            "greedy users": greedy.rampage,
        }
        self.faults = self.local_faults | {
            "Redis flushes": site.redis.flush,
            "Redis restarts": partial(self._crash, site.redis),
            "Redis freezes": partial(self._freeze, site.redis),
            "PostgreSQL restarts": partial(self._crash, site.postgres),
            "PostgreSQL freezes": partial(self._freeze, site.postgres),
        }
        self.strikes = []
        self._next = []

    def counts(self):
        return Counter(strike.name for strike in self.strikes)

    def strike(self):
        """Each kind of fault comes once in a round, in a shuffled order."""
        self._next = self._next or self.random.sample(list(self.faults), len(self.faults))
        name, start = self._next.pop(), time.monotonic()
        self.faults[name]()
        # What a kill does to others comes after it.
        self.supervise_for(start + self.site.lease_seconds - time.monotonic())
        self.strikes.append(Strike(name, start, time.monotonic()))
        return name

    def supervise(self):
        """Restart the workers, as a supervisor would, and wake what a trap has frozen."""
        for worker in self.workers:
            worker.start(wait=False)
        self.trapper.wake_those_due()

    def supervise_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.supervise()
            time.sleep(0.05)

    def _freeze(self, *servers):
        """For long enough that leases lapse, and that timeouts pass."""
        with contextlib.ExitStack() as stack:
            for server in servers:
                stack.enter_context(server.start(wait=False).frozen())
            time.sleep(2 * self.site.lease_seconds)

    def _freeze_web(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.random.choice(wait_until(self._web_processes_awake)))
            process.suspend()
            self.supervise_for(2 * self.site.lease_seconds)
            process.resume()

    def _plant_a_bad_row(self):
        """A run that needs recovering, and cannot be read. It stays until the end."""
        user = self.shop.user(self.site.steady, "customer@broken")
        run = wait_until(lambda: user.post("/chat", json={"message": "Hi"}).json().get("runId"))
        self.shop.query(
            "UPDATE agora_runs SET status = 'running', lease_until = 1, state = '{' "
            f"WHERE id = '{run}' RETURNING id"
        )

    def _deploy(self):
        """The second version gives an action another parameter. One web process stays old."""
        (self.shop.folder / "second version").touch()
        # A frozen process could not finish its work in time.
        wait_until(lambda: self.supervise() or not self.trapper.held(), 120)
        self.web.signal(signal.SIGHUP)
        for worker in self.workers:
            if worker.running:
                worker.signal(signal.SIGTERM)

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
            if not (worker.running and self.trapper.held() & {worker.pid, *worker.children()}):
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
