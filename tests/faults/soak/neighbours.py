"""Two other tenants on the steady web process: one is calm, and one takes all that it can."""

import contextlib
import itertools
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.faults.soak.traffic import Customer, Pace, Turn
from tests.support.services import Client, wait_until

_PAUSE_SECONDS = 0.5
_LIMITS = {"too_many_streams", "too_many_runs"}


class Calm(threading.Thread):
    """Says hello, one turn after another, and times each."""

    def __init__(self, site, first_order):
        super().__init__(daemon=True)
        self.pace = Pace(limit=float("inf"))
        self._customer = Customer(site.shop.user(site.steady, "customer@calm"), None, self.pace)
        self._orders = itertools.count(first_order)
        self.turns, self.timings, self.errors = [], [], []
        self._ending = threading.Event()

    def run(self):
        try:
            while not self._ending.wait(_PAUSE_SECONDS):
                self.turns.append(Turn(next(self._orders), "hello", None, False))
                start = time.monotonic()
                self._customer.talk(self.turns[-1:])
                self.timings.append((start, time.monotonic()))
        except Exception as error:
            self.errors.append(repr(error))

    def end(self):
        self._ending.set()
        self.join()

    def report(self, strikes, names):
        """A line for the turns that no fault overlapped, and one for each of these faults."""
        seconds = {name: [] for name in ["no fault", *names]}
        for start, end in self.timings:
            during = {each.name for each in strikes if each.start < end and start < each.end}
            if during <= set(names):
                for name in during or ["no fault"]:
                    seconds[name].append(end - start)
        usual = statistics.median(seconds["no fault"])
        return [
            f"{name}: median {1000 * statistics.median(found):.0f} ms "
            f"({statistics.median(found) / usual:.1f}x), slowest {1000 * max(found):.0f} ms"
            for name, found in seconds.items()
            if found
        ]


class Greedy:
    def __init__(self, site):
        self._site, self._numbers = site, itertools.count()
        self.answers = Counter()

    def rampage(self):
        """Open 120 streams, and then send and fork long messages, 30 at a time."""
        shop, name = self._site.shop, f"greedy-{next(self._numbers)}"
        shop.add_users({name: "customer"})
        user = shop.user(self._site.steady, f"{name}@greedy")
        long = {"message": "word " * 39_000}
        thread = wait_until(lambda: user.post("/chat", json=long).json().get("threadId"))
        with contextlib.ExitStack() as streams:
            unlimited = httpx2.Limits(max_connections=None)
            client = Client(user.base_url, headers=user.headers, limits=unlimited)
            streams.callback(client.close)
            for _ in range(120):
                self._note(streams.enter_context(client.stream("GET", f"/threads/{thread}/stream")))
            requests = [("/ui/send", long), (f"/threads/{thread}/fork", {})] * 30
            with ThreadPoolExecutor(30) as pool:
                for response in pool.map(lambda each: user.post(each[0], json=each[1]), requests):
                    self._note(response)

    def limits_never_met(self):
        return sorted(_LIMITS - set(self.answers))

    def _note(self, response):
        if response.is_error:
            response.read()
        self.answers[response.json()["code"] if response.is_error else "accepted"] += 1
