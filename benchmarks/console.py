"""What each console route costs with 10,000 runs and with a million.

    python -m benchmarks.console [--runs 1000000] [sqlite] [postgresql]

Each run has a ledger row. Threads, calls, approvals, audit entries, actors and tenants grow with
the runs, over 90 days. The real sweep counts them all but the last 200. The exit status is 1 if a
route costs over 3 times as much at the larger size, or makes more queries than it can at any size.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from flask_agora.console.queries import month_of, today
from flask_agora.features.rollups import uncounted
from flask_agora.runs.money.accounts import period_numbers
from flask_agora.store.tables import metadata
from tests.console.story import READS
from tests.support.databases import Postgres
from tests.support.host import Host

SMALL, TAIL, DAYS, REPEATS = 10_000, 200, 90, 9
MOST_RATIO, MOST_QUERIES = 3, 16
MODELS = {"claude-sonnet-4-6": 3, "claude-haiku-4-5": 1, "claude-opus-4-6": 5}
TOOLS = ["find_order", "list_orders", "track_parcel", "search_help", "refund"]
TITLES = [
    "Where is my order?",
    "Refund for a broken lamp",
    "Change my address",
    "An invoice, please",
]
ZERO = {str: "", float: 0.0, int: 0, bool: False}


def table(name):
    return metadata.tables[f"agora_{name}"]


class Seeder:
    """Writes rows as turns would have left them."""

    def __init__(self, host, size):
        self.store, self.size, self.random = host.runtime.store, size, random.Random(1)
        self.rows, self.accounts = defaultdict(list), set()
        self.start = time.time() - DAYS * 86_400

    def threads(self, numbers):
        for number in numbers:
            self._thread(number)
            if len(self.rows["runs"]) >= 5000:
                self._flush()
        self._flush()

    def _thread(self, number):
        """Two runs. Half of all threads are tenant a's, and a few actors have many."""
        actor = int(self.size // 20 * self.random.random() ** 2)
        tenant = "a" if actor % 2 else f"shop-{actor // 2 % (self.size // 500)}"
        scope = {"tenant": tenant, "owner": str(actor)}
        at = self.start + number * 2 / self.size * (DAYS * 86_400 - 60)
        title = self.random.choice(TITLES)
        thread = self._add("threads", at, scope, title=title, runs=2, last_seq=2, updated_at=at)
        for turn in (1, 2):
            run = self._run(at + turn * 9, scope, thread, turn)
            said = {"role": "user", "parts": [{"type": "text", "text": title}]}
            self._add("messages", at, scope, thread_id=thread, seq=turn, run_id=run, **said)
        for account in {("actor", tenant, str(actor)), ("tenant", tenant, "")} - self.accounts:
            self.accounts.add(account)
            key = dict(zip(("kind", "tenant", "owner"), account, strict=True))
            self.rows["budgets"].append(key | period_numbers(time.time()))

    def _run(self, at, scope, thread, number):
        choose = self.random.choices
        [status] = choose(["completed", "failed", "cancelled"], [96, 3, 1])
        [model], [agent] = choose(list(MODELS), [6, 3, 1]), choose(["default", "billing"], [9, 1])
        tokens = {
            "input_tokens": self.random.randrange(200, 3000),
            "output_tokens": self.random.randrange(50, 900),
            "cache_read_tokens": self.random.randrange(6000),
        }
        cost = (tokens["input_tokens"] + 5 * tokens["output_tokens"]) * MODELS[model] * 10**6
        spent = {**tokens, "cost": cost, "started_at": at}
        run = self._add(
            *("runs", at, scope),
            thread_id=thread,
            root_thread_id=thread,
            number=number,
            agent=agent,
            status=status,
            error_code="overloaded" if status == "failed" else None,
            **{"ended_at": at + self.random.uniform(1, 8), **spent},
        )
        self._add("ledger", at + 1, scope, run_id=run, model=model, outcome="ok", **spent)
        if number == 1:
            self._call(at + 1, scope, {"run_id": run, "thread_id": thread})
        return run

    def _call(self, at, scope, of):
        tool = self.random.choice(TOOLS)
        [status] = self.random.choices(["succeeded", "failed"], [97, 3])
        times = {"started_at": at, "ended_at": at + self.random.random()}
        self._add("calls", at, scope, **of, **times, tool=tool, status=status, result="Done")
        if tool == "refund":
            terms = {"approver": "finance", "expires_at": at + 9e7, "arguments": {"amount": 40}}
            status = "pending" if self.random.random() < 0.2 else status
            id = self._add("approvals", at, scope, **of, **terms, tool=tool, status=status)
            entry = {"of_tenant": scope["tenant"], "event": "approval.requested", "subject": id}
            self._add("audit", at, {}, **entry, family="approval", tool=tool)

    def _add(self, name, at, scope, /, **values):
        id = f"{int(at * 1e6):013x}{self.random.getrandbits(76):019x}"
        self.rows[name].append({"id": id, "created_at": at, **scope, **values})
        return id

    def _flush(self):
        with self.store.write() as connection:
            for name, rows in self.rows.items():
                blank = {c.name: _blank(c) for c in table(name).c if not c.nullable}
                connection.execute(table(name).insert(), [blank | row for row in rows])
        self.rows.clear()


def _blank(column):
    if isinstance(column.type, sa.TypeDecorator):
        return {} if type(column.type).__name__ == "JsonText" else ""
    return ZERO[column.type.python_type]


def fill(host, size):
    """Returns the sweeper's CPU seconds for each run."""
    seeder, store = Seeder(host, size), host.runtime.store
    counted, seconds = (size - TAIL) // 2, 0
    waiting = sa.select(table("runs").c.id).where(uncounted(table("runs"))).limit(1)
    for start in range(0, counted, 5000):
        seeder.threads(range(start, min(start + 5000, counted)))
        began = time.process_time()
        host.runtime.features["rollups"].sweep()
        seconds += time.process_time() - began
        with store.read() as connection:
            assert connection.scalar(waiting) is None
    seeder.threads(range(counted, size // 2))
    if store.dialect == "postgresql":  # As autovacuum does, in time.
        with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    return seconds / size


def requests(host):
    """Each route as it opens, and the filters and periods that could be slow."""
    ids = {
        kind: host.user("admin").get(f"/governance/{path}").json["items"][0]["id"]
        for kind, path in [("run", "runs"), ("thread", "threads/recent"), ("approval", "approvals")]
    }
    for rule in READS:
        kind = "run" if "/runs/" in rule else "approval" if "/approvals/" in rule else "thread"
        if not rule.endswith("/export"):  # It answers with the whole log.
            yield rule, rule.replace("<id>", ids[kind])
    first, last = month_of(today().replace(day=1) - timedelta(1))
    month = f"from={first}&to={last}"
    for page in ("", "/reliability", "/tools", "/spend/actors", "/runs"):
        yield f"/dashboard{page} (last month)", f"/dashboard{page}?{month}"
    yield "/dashboard (last 30 days)", f"/dashboard?from={today() - timedelta(29)}&to={today()}"
    for query in (
        *("runs?status=failed", "runs?status=waiting", "runs?agent=billing", "runs?agent=nobody"),
        *("runs?actor=1", "runs?actor=nobody", "threads?actor=1", "budgets?actor=1"),
        *("calls?tool=nothing", "calls?status=failed&tool=refund", "audit?event=pause"),
        "approvals/history?status=rejected",
    ):
        yield f"/dashboard/{query}", f"/dashboard/{query}"


def measure(host, user, path):
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    engine = host.runtime.store.engine
    sa.event.listen(engine, "before_cursor_execute", count)
    began = time.perf_counter()
    response = host.user(user).get(path)
    seconds = time.perf_counter() - began
    sa.event.remove(engine, "before_cursor_execute", count)
    assert response.status_code == 200, (path, response.text)
    return seconds * 1000, len(statements)


def compare(small, large):
    """The best of several times for each, taken in turns. Returns whether all are in bounds."""
    passed = True
    print(f"{'route':56} {'reader':6} {'small ms':>9} {'large ms':>9} {'ratio':>6} {'queries':>8}")
    for (name, few), (_, many) in zip(requests(small), requests(large), strict=True):
        for user in ("admin", "root"):
            pairs = [
                (measure(small, user, few), measure(large, user, many)) for _ in range(REPEATS)
            ]
            (before, _), (after, queries) = map(min, zip(*pairs, strict=True))
            within = after <= MOST_RATIO * before and queries <= MOST_QUERIES
            passed &= within
            figures = f"{before:9.1f} {after:9.1f} {after / before:6.2f} {queries:8}"
            print(f"{name:56} {user:6} {figures}{'' if within else '  OVER'}", flush=True)
    return passed


def run(database, size):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres()) if database == "postgresql" else None
        hosts = []
        for runs in (SMALL, size):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            host = Host(folder, AGORA_DATABASE_URL=server and server.create_database())
            stack.callback(host.close)
            seconds = fill(host, runs)
            print(f"{database}, {runs:,} runs: sweeps took {seconds * 1e6:.0f} µs of CPU a run")
            hosts.append(host)
        return compare(*hosts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("databases", nargs="*", default=["sqlite", "postgresql"])
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    results = [run(database, options.runs) for database in options.databases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
