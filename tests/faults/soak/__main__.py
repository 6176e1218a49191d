"""Drives turns through three gunicorn processes, PostgreSQL, Redis and RQ, and breaks them all.

It exits with 1 if a message was lost, an action doubled, unapproved or misreported, an atomic
action lost or unknown, a run stuck, or memory growing; or if a trap caught nothing or a limit was
never met, so that it proves too little.
"""

import argparse
import contextlib
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.soak import actions, audit
from tests.faults.soak.neighbours import Calm, Greedy
from tests.faults.soak.saboteur import Saboteur
from tests.faults.soak.site import Site
from tests.faults.soak.traffic import Customer, Pace, plan
from tests.faults.soak.trapper import Trapper
from tests.support.services import wait_until

CLIENTS = 16
CUSTOMERS = 64
TURNS_A_ROUND = 250
MOST_ROUNDS = 10
MOST_BACKLOG = 200
"""Customers wait above this, or a long run would end with more work than the audit waits for."""
TURNS_TO_FILL_CACHES = 20_000
MOST_GROWTH = 1.1
"""How much memory may grow over the second half of a run, if its first has filled the caches."""


class Soak:
    def __init__(self, turn_count, seed, stack):
        self.site = site = Site(stack, is_long=turn_count >= TURNS_TO_FILL_CACHES)
        self.trapper = Trapper(site.shop.traps, turn_count, site.lease_seconds, random.Random(seed))
        self.greedy, self.calm = Greedy(site), Calm(site, first_order=turn_count)
        self.saboteur = Saboteur(site, self.trapper, self.greedy, random.Random(seed))
        self.conversations = plan(turn_count, random.Random(seed))
        self.turn_count, self.pace, self.megabytes = turn_count, Pace(), []

    def run(self):
        customers = self._customers()
        self.calm.start()
        wait_until(lambda: self.calm.timings, 120)
        with ThreadPoolExecutor(CLIENTS) as pool:
            self.talks = [
                pool.submit(customers[number % CUSTOMERS].talk, conversation)
                for number, conversation in enumerate(self.conversations)
            ]
            try:
                self._strike_while_they_talk()
            finally:
                self.pace.gave_up = True
                pool.shutdown(cancel_futures=True)
        self.calm.end()
        audit.settle(self.site.shop, self.saboteur.supervise, self.trapper)

    def _customers(self):
        """They share a tenant and its budget. A quarter of them use the steady process."""
        site, shop = self.site, self.site.shop
        names = [f"customer-{number}" for number in range(CUSTOMERS)]
        shop.add_users(dict.fromkeys(names, "customer"))
        finance = shop.user(site.web, "finance@busy")
        webs = itertools.cycle([site.steady, *[site.web] * 3])
        return [Customer(shop.user(next(webs), f"{n}@busy"), finance, self.pace) for n in names]

    def _strike_while_they_talk(self):
        rounds = min(max(self.turn_count // TURNS_A_ROUND, 1), MOST_ROUNDS)
        count = rounds * len(self.saboteur.faults)
        stretch = self.turn_count / (count + 1)
        for number in range(1, count + 1):
            # The customers are let on just before a fault, and stop short of the next.
            self.pace.limit = number * stretch
            self._supervise_until(lambda: self.pace.accepted >= self.pace.limit)
            self.megabytes.append(self.site.steady_megabytes())
            self.pace.limit += stretch
            print(f"{self.pace.accepted:>6} turns: {self.saboteur.strike()}", file=sys.stderr)
        self.pace.limit = float("inf")
        self._supervise_until(lambda: False)

    def _supervise_until(self, condition):
        """Or until the talks are over. It takes a moment at least, which no fault overlaps."""
        while True:
            self.trapper.set_those_due(self.pace.accepted)
            self.site.model.requests.clear()
            self.saboteur.supervise_for(0.5)
            if condition() or all(talk.done() for talk in reversed(self.talks)):
                self.pace.workers_are_behind = False
                return
            self.pace.workers_are_behind = self.site.backlog() > MOST_BACKLOG

    @property
    def turns(self):
        return [*(turn for talk in self.conversations for turn in talk), *self.calm.turns]

    def violations(self):
        broken_off = [repr(talk.exception()) for talk in self.talks if talk.exception()]
        half_way, last = self.megabytes[len(self.megabytes) // 2], self.megabytes[-1]
        has_grown = self.turn_count >= TURNS_TO_FILL_CACHES and last > half_way * MOST_GROWTH
        return audit.violations(self.site.shop, self.turns) | {
            "conversations broken off": broken_off + self.calm.errors,
            "processes that grew": [self.megabytes] if has_grown else [],
            "traps that caught nothing": self.trapper.missed(),
            "limits never met": self.greedy.limits_never_met(),
        }

    def figures(self):
        shop = self.site.shop
        counted = {
            "faults": self.saboteur.counts(),
            "caught in actions": self.trapper.landed(),
            "runs": audit.run_statuses(shop),
            **actions.statuses(shop, self.turns),
            "executions": Counter(effect["tool"] for effect in shop.effects()),
            "retries": self.pace.retries,
            "greedy requests": self.greedy.answers,
        }
        for name, counts in counted.items():
            yield f"{name}: " + ", ".join(f"{n} {what}" for what, n in counts.most_common())
        every = max(len(self.megabytes) // 10, 1)
        yield f"MiB of the steady process: {self.megabytes[every - 1 :: every]}"
        calm = self.calm.report(self.saboteur.strikes, self.saboteur.local_faults)
        yield "\n  ".join(["a calm tenant's turns:", *calm])

    def keep_logs(self):
        logs = Path(tempfile.mkdtemp(prefix="agora-soak-"))
        for number, process in enumerate(self.site.shop.processes):
            (logs / f"{number}.log").write_text(process.log)
        print(f"The logs are in {logs}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1, help="of the traffic and the faults' order")
    options = parser.parse_args()
    started, is_clean = time.monotonic(), False
    with contextlib.ExitStack() as stack:
        soak = Soak(options.turns, options.seed, stack)
        stack.callback(lambda: is_clean or soak.keep_logs())
        soak.run()
        print(f"\n{options.turns} turns in {time.monotonic() - started:.0f} s, seed {options.seed}")
        print(*soak.figures(), sep="\n")
        violations = soak.violations()
        is_clean = not any(violations.values())
    for name, found in violations.items():
        print(f"{name}: {len(found)}", *found[:5], sep="\n  ")
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
