"""Drives turns through two gunicorn processes, PostgreSQL, Redis and RQ, and breaks them all.

It exits with 1 if a message was lost, an action doubled, unapproved or misreported, an atomic
action lost or unknown, or a run stuck; or if a trap caught nothing, so that it proves too little.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.deployment import Deployment, obey
from tests.faults.soak import actions, audit
from tests.faults.soak.saboteur import Saboteur
from tests.faults.soak.traffic import Customer, plan
from tests.faults.soak.trapper import Trapper
from tests.support.model_server import ModelServer, answer
from tests.support.services import Postgres, Redis

CLIENTS = 16
TURNS_A_FAULT = 20
LEASE_SECONDS = 3


def soak(turn_count, seed, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
    model = stack.enter_context(ModelServer(lambda request: answer(obey(request), gap=0.01)))
    config = {"AGORA_LEASE_SECONDS": LEASE_SECONDS, "TOOL_SECONDS": 0.1}
    shop = Deployment(folder, model, postgres.create_database(), redis.url, **config)
    stack.enter_context(shop)
    web = shop.web_of_two()
    workers = [shop.bare_worker(), shop.preloaded_worker()]
    trapper = Trapper(shop.traps, turn_count, LEASE_SECONDS, random.Random(seed))
    saboteur = Saboteur(shop, web, workers, postgres, redis, trapper, random.Random(seed))

    def supervise():
        saboteur.restart_workers()
        trapper.wake_those_due()

    conversations = plan(turn_count, random.Random(seed))
    turns = [turn for conversation in conversations for turn in conversation]
    customer = Customer(shop.user(web), shop.user(web, "finance"))
    with ThreadPoolExecutor(CLIENTS) as pool:
        talks = [pool.submit(customer.talk, conversation) for conversation in conversations]
        try:
            while not all(talk.done() for talk in talks):
                accepted = sum(turn.run_id is not None for turn in turns)
                trapper.set_those_due(accepted)
                if accepted >= (saboteur.faults.total() + 1) * TURNS_A_FAULT:
                    print(f"{accepted:>6} turns: {saboteur.strike()}", file=sys.stderr)
                supervise()
                time.sleep(0.05)
        finally:
            customer.gave_up = True
            pool.shutdown(cancel_futures=True)

    audit.settle(shop, supervise, trapper)
    violations = audit.violations(shop, customer.user, turns)
    violations["conversations broken off"] = [repr(t.exception()) for t in talks if t.exception()]
    violations["traps that caught nothing"] = trapper.missed()
    if any(violations.values()):
        logs = Path(tempfile.mkdtemp(prefix="agora-soak-"))
        for number, process in enumerate(shop.processes):
            (logs / f"{number}.log").write_text(process.log)
        print(f"The logs are in {logs}", file=sys.stderr)
    figures = {
        "faults": saboteur.faults,
        "caught in actions": trapper.landed(),
        "runs": audit.run_statuses(shop),
        **actions.statuses(shop, turns),
        "executions": Counter(effect["tool"] for effect in shop.effects()),
        "clients": customer.counts,
    }
    return figures, violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1, help="of the traffic and the faults' order")
    options = parser.parse_args()
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        figures, violations = soak(options.turns, options.seed, stack)

    print(f"\n{options.turns} turns in {time.monotonic() - started:.0f} s, seed {options.seed}")
    for name, counts in figures.items():
        print(f"{name}: " + ", ".join(f"{n} {what}" for what, n in counts.most_common()))
    for name, found in violations.items():
        print(f"{name}: {len(found)}", *found[:5], sep="\n  ")
    return 1 if any(violations.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
