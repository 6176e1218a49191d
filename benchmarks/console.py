"""What each console route costs with a million runs.

    python -m benchmarks.console [--runs N] [--keep FOLDER] [--only TEXT] [sqlite] [postgresql]

Each page is asked with every combination of its filters, with common, rare and absent values. The
exit status is 1 if a request takes over 2 seconds, if it makes more queries than it can at any
size, or if a ranking differs from the ledger's.
"""

import argparse
import contextlib
import itertools
import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlencode

import sqlalchemy as sa

from benchmarks.console_data import APPROVER, fill, table
from flask_agora.console.queries import month_of, start_of, today
from flask_agora.messages import first_id_at
from flask_agora.values.cost import to_usd
from tests.console.story import READS
from tests.support.databases import Postgres
from tests.support.host import Host

REPEATS = 3
MOST_MS, MOST_QUERIES = 2000, 16
READERS = {"admin": "a", "root": None}
"""The tenant that each governs."""
ACTORS = ["1", "nobody"]
FILTERS = {
    "runs": {
        "actor": ACTORS,
        "agent": ["default", "billing", "nobody"],
        "status": ["completed", "cancelled", "waiting"],
    },
    "threads": {"actor": ACTORS},
    "calls": {"tool": ["refund", "nothing"], "status": ["succeeded", "failed", "unknown"]},
    "approvals": {"actor": ACTORS},
    "approvals/history": {"actor": ACTORS, "status": ["succeeded", "rejected", "expired"]},
    "audit": {
        "event": ["approval", "approval.rejected", "transcript", "pause"],
        "actor": [APPROVER, "nobody"],
        "tool": ["refund", "nothing"],
    },
}
TOTALS = ["", "/spend/actors", "/spend/tenants", "/reliability", "/tools"]


def periods():
    def before(day, days):
        return day - timedelta(days - 1), day

    month = month_of(today().replace(day=1) - timedelta(1))
    middle = month[0].replace(day=15)
    return {
        "today": before(today(), 1),
        "last month": month,
        **{f"the last {days} days": before(today(), days) for days in (7, 30, 75)},
        **{f"{days} days to the 15th": before(middle, days) for days in (3, 7, 14, 30)},
    }


def requests(host):
    """The name and path of each route as it opens, and of each page with its filters."""
    ids = {
        kind: host.user("admin").get(f"/governance/{path}").json["items"][0]["id"]
        for kind, path in [("run", "runs"), ("thread", "threads/recent"), ("approval", "approvals")]
    }
    for rule in READS:
        kind = "run" if "/runs/" in rule else "approval" if "/approvals/" in rule else "thread"
        if not rule.endswith("/export"):  # It answers with the whole log.
            yield rule, rule.replace("<id>", ids[kind])
    days = {name: f"from={first}&to={last}" for name, (first, last) in periods().items()}
    for page, name in itertools.product(TOTALS, days):
        yield f"/dashboard{page} ({name})", f"/dashboard{page}?{days[name]}"
    cursor = f"cursor={first_id_at(start_of(periods()['last month'][0].replace(day=15)))}"
    for page, filters in FILTERS.items():
        for values in itertools.product(*([None, *choices] for choices in filters.values())):
            given = {name: value for name, value in zip(filters, values, strict=True) if value}
            path = f"/dashboard/{page}?{urlencode(given)}"
            if given:
                yield path, path
            yield f"{path} (last month)", f"{path}&{days['last month']}"
            yield f"{path} (last month, a later page)", f"{path}&{days['last month']}&{cursor}"
    yield "/dashboard/budgets?actor=1", "/dashboard/budgets?actor=1"


def measure(host, user, path):
    """Milliseconds of wall time and of this process's CPU, and the number of queries."""
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    engine = host.runtime.store.engine
    sa.event.listen(engine, "before_cursor_execute", count)
    began, cpu_began = time.perf_counter(), time.process_time()
    response = host.user(user).get(path)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    sa.event.remove(engine, "before_cursor_execute", count)
    assert response.status_code == 200, (path, response.text)
    return seconds * 1000, cpu * 1000, len(statements)


def time_requests(host, only):
    """Prints the best of several times for each. Returns whether all are in bounds."""
    times, passed = [], True
    print(f"{'ms':>8} {'CPU ms':>8} {'queries':>8} {'reader':6} request")
    for name, path in requests(host):
        for user in READERS if only in name else ():
            samples = [measure(host, user, path) for _ in range(REPEATS)]
            ms, cpu, queries = map(min, zip(*samples, strict=True))
            within = ms <= MOST_MS and queries <= MOST_QUERIES
            passed &= within
            times.append((ms, name, user))
            figures = f"{ms:8.1f} {cpu:8.1f} {queries:8}"
            print(f"{figures} {user:6} {name}{'' if within else '  OVER'}", flush=True)
    print("The slowest of {} requests takes {:.0f} ms: {}, as {}".format(len(times), *max(times)))
    return passed


def ranks_as_the_ledger(host):
    """Over 30 days, which takes both the totals in bulk and those of the real sweep."""
    ledger, (first, last) = table("ledger").c, periods()["the last 30 days"]
    cost = sa.func.sum(ledger.cost)
    query = sa.select(ledger.owner, cost).where(ledger.created_at >= start_of(first))
    query = query.group_by(ledger.tenant, ledger.owner).order_by(cost.desc()).limit(50)
    with host.runtime.store.read() as connection:
        true = [(actor, float(to_usd(int(pico)))) for actor, pico in connection.execute(query)]
    shown = host.user("root").get(f"/governance/spend/actor?from={first}&to={last}").json["items"]
    same = [(each["actor"], each["costUsd"]) for each in shown] == true
    print(f"The ranking of actors {'equals' if same else 'DIFFERS FROM'} the ledger's")
    return same


@contextlib.contextmanager
def postgresql(folder):
    """A server whose data stays in the folder."""
    server, data = Postgres(), folder / "postgresql"
    if not data.exists():
        shutil.move(server.folder / "data", data)
        for path in [data, *data.rglob("*")] if server.user else ():
            shutil.chown(path, server.user)
    server.command[server.command.index("-D") + 1] = data
    with server:
        yield server
        server.stop()


@contextlib.contextmanager
def filled_host(database, runs, folder):
    """A store that was filled before is used as it is."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(postgresql(folder)) if database == "postgresql" else None
        home, url = folder / f"{database}-{runs}", None
        if is_new := not (home / "filled").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
        if server:
            url = str(sa.make_url(server.url).set(database=f"runs_{runs}"))
            for verb in ("DROP DATABASE IF EXISTS", "CREATE DATABASE") if is_new else ():
                server.execute(f"{verb} runs_{runs}")
        host = Host(home, AGORA_DATABASE_URL=url)
        stack.callback(host.close)
        if is_new:
            seconds = fill(host.runtime, runs)
            (home / "filled").write_text(f"sweeps took {seconds * 1e6:.0f} µs of CPU a run")
        print(f"{database}, {runs:,} runs: {(home / 'filled').read_text()}", flush=True)
        yield host


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("databases", nargs="*", default=["sqlite", "postgresql"])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="keep the stores here, for later runs that day")
    parser.add_argument("--only", default="", help="time the requests whose names have this text")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary).chmod(0o755)  # PostgreSQL may run as another user.
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for database in options.databases:
            with filled_host(database, options.runs, folder) as host:
                results += [time_requests(host, options.only), ranks_as_the_ledger(host)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
