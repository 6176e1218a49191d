"""Fills a store as 90 days of turns would have, for the console's benchmark.

Each run has a ledger row. Threads, calls, approvals, audit entries, actors and tenants grow with
the runs. Half of all threads are tenant a's, a few actors have many, and one approver decides for
each tenant.
"""

import random
import time
from collections import defaultdict

import sqlalchemy as sa

from flask_agora.budgets.accounts import period_numbers
from flask_agora.features.rollups import totals
from flask_agora.features.rollups.totals import Rollups
from flask_agora.store.tables import metadata
from flask_agora.store.tables.base import JsonText

DAYS = 90
SWEPT, TAIL = 4000, 200
"""The newest runs: so many are counted by the real sweep, and then so many by nobody."""
APPROVER = "finance"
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


def _shares(**weights):
    return [name for name, weight in weights.items() for _ in range(weight)]


class Seeder:
    STATUSES = _shares(completed=96, failed=3, cancelled=1)
    MODELS = _shares(**dict(zip(MODELS, (6, 3, 1), strict=True)))
    AGENTS = _shares(default=9, billing=1)
    OUTCOMES = _shares(succeeded=97, failed=3)
    DECISIONS = _shares(succeeded=75, pending=20, rejected=3, failed=2)

    def __init__(self, store, size):
        self.store, self.size, self.random = store, size, random.Random(1)
        self.rows, self.accounts = defaultdict(list), set()
        self.start = time.time() - DAYS * 86_400

    def threads(self, numbers, *, uncounted):
        for number in numbers:
            self._thread(number)
            if len(self.rows["runs"]) >= 20_000:
                self._flush(uncounted)
        self._flush(uncounted)

    def _pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def _thread(self, number):
        actor = int(self.size // 20 * self.random.random() ** 2)
        tenant = "a" if actor % 2 else f"shop-{actor // 2 % (self.size // 500)}"
        scope = {"tenant": tenant, "owner": str(actor)}
        at = self.start + number * 2 / self.size * (DAYS * 86_400 - 60)
        title = self._pick(TITLES)
        thread = self._add("threads", at, scope, title=title, runs=2, last_seq=2, updated_at=at)
        said = {"role": "user", "parts": f'[{{"type": "text", "text": "{title}"}}]'}
        for turn in (1, 2):
            run = self._run(at + turn * 9, scope, thread, turn)
            self._add("messages", at, scope, thread_id=thread, seq=turn, run_id=run, **said)
        if self.random.random() < 0.05:
            self._log(at, scope, "transcript.viewed", thread, actor="30")
        for account in {("actor", tenant, str(actor)), ("tenant", tenant, "")} - self.accounts:
            self.accounts.add(account)
            key = dict(zip(("kind", "tenant", "owner"), account, strict=True))
            self.rows["budgets"].append(key | period_numbers(time.time()))

    def _run(self, at, scope, thread, number):
        status, model = self._pick(self.STATUSES), self._pick(self.MODELS)
        spent = {
            "input_tokens": self._pick(range(200, 3000)),
            "output_tokens": self._pick(range(50, 900)),
            "cache_read_tokens": self._pick(range(6000)),
            "started_at": at,
        }
        spent["cost"] = (spent["input_tokens"] + 5 * spent["output_tokens"]) * MODELS[model] * 10**6
        run = self._add(
            *("runs", at, scope),
            thread_id=thread,
            root_thread_id=thread,
            number=number,
            agent=self._pick(self.AGENTS),
            status=status,
            error_code="overloaded" if status == "failed" else None,
            ended_at=at + self.random.uniform(1, 8),
            **spent,
        )
        self._add("ledger", at + 1, scope, run_id=run, model=model, outcome="ok", **spent)
        if number == 1:
            self._call(at + 1, scope, {"run_id": run, "thread_id": thread})
        return run

    def _call(self, at, scope, of):
        tool, status = self._pick(TOOLS), self._pick(self.OUTCOMES)
        times = {"started_at": at, "ended_at": at + self.random.random()}
        self._add("calls", at, scope, **of, **times, tool=tool, status=status, result="Done")
        if tool != "refund":
            return
        status = self._pick(self.DECISIONS)
        terms = {"approver": '"finance"', "expires_at": at + 9e7, "arguments": '{"amount": 40}'}
        id = self._add("approvals", at, scope, **of, **terms, tool=tool, status=status)
        self._log(at, scope, "approval.requested", id, tool)
        if status == "rejected":
            self._log(at + 1, scope, "approval.rejected", id, tool, APPROVER)
        elif status != "pending":
            self._log(at + 1, scope, "approval.approved", id, tool, APPROVER)
            self._log(at + 2, scope, f"action.{status}", id, tool)

    def _log(self, at, scope, event, subject, tool=None, actor=None):
        shared = {"of_tenant": scope["tenant"], "topic": f"{event} {tool or ''}"}
        id = self._add("audit", at, shared, event=event, subject=subject, tool=tool)
        parts = self.rows["audit_parts"]
        parts.append({"entry_id": id, "part": "content", **scope})
        if actor:
            parts.append({"entry_id": id, "part": "actor", **scope, **shared, "owner": actor})

    def _add(self, name, at, scope, /, **values):
        id = f"{int(at * 1e6):013x}{self.random.getrandbits(76):019x}"
        self.rows[name].append({"id": id, "created_at": at, **scope, **values})
        return id

    def _flush(self, uncounted):
        with self.store.write() as connection:
            cursor = connection.connection.cursor()
            for name, rows in self.rows.items():
                blank = {column.name: _blank(column, uncounted) for column in table(name).c}
                values = ([row.get(key, value) for key, value in blank.items()] for row in rows)
                if self.store.dialect == "sqlite":
                    marks = ", ".join("?" * len(blank))
                    cursor.executemany(f"INSERT INTO agora_{name} VALUES ({marks})", values)
                    continue
                with cursor.copy(f"COPY agora_{name} FROM STDIN") as copy:
                    for row in values:
                        copy.write_row(row)
        self.rows.clear()


def _blank(column, uncounted):
    if column.nullable:
        return True if uncounted and column.name == "uncounted" else None
    if isinstance(column.type, sa.TypeDecorator):
        return "{}" if isinstance(column.type, JsonText) else ""
    return ZERO[column.type.python_type]


def _count_in_bulk(connection):
    """What sweeps would have made of all the rows so far."""
    for source in (totals.SPEND, totals.RUNS, totals.CALLS):
        rows = source.table.c
        if connection.dialect.name == "sqlite":
            day = sa.func.strftime("%Y%m%d", rows.created_at, "unixepoch")
        else:
            moment = sa.func.timezone("UTC", sa.func.to_timestamp(rows.created_at))
            day = sa.func.to_char(moment, "YYYYMMDD")
        sums = [source.measures.get(name, sa.literal(0)) for name in totals.MEASURES]
        for kind, column in source.names.items():
            name = rows[column] if column else sa.literal("")
            key = {"kind": sa.literal(kind), "within": rows.tenant, "name": name}
            key["period"] = sa.cast(day, sa.Integer)
            if kind not in totals.RANKED:
                key["status"] = rows[source.status]
            into = table("spenders" if kind in totals.RANKED else "rollups")
            _insert_groups(connection, into, key, sums, name.is_not(None))
    for into in table("rollups"), table("spenders"):
        key = {column.name: column for column in into.primary_key}
        sums = [sa.func.sum(into.c[name]) for name in totals.MEASURES]
        day = into.c.period
        for period in totals.in_month(day), sa.literal(totals.ALL_TIME):
            _insert_groups(connection, into, key | {"period": period}, sums, day > 10**7)
        if "status" in key:
            everyone = {"within": sa.literal(totals.EVERY_TENANT)}
            _insert_groups(connection, into, key | everyone, sums)


def _insert_groups(connection, into, key, sums, *conditions):
    places = [sa.literal_column(str(place + 1)) for place in range(len(key))]
    groups = sa.select(*(value.label(name) for name, value in key.items()), *sums)
    groups = groups.where(*conditions).group_by(*places)
    # In the order in which time would have put them there.
    groups = groups.order_by(places[list(key).index("period")])
    connection.execute(into.insert().from_select([*key, *totals.MEASURES], groups))


def fill(runtime, size):
    """Returns the sweeper's CPU seconds for each run."""
    store, seeder = runtime.store, Seeder(runtime.store, size)
    swept, tail, end = (size - TAIL - SWEPT) // 2, (size - TAIL) // 2, size // 2
    indexes = [index for each in metadata.tables.values() for index in each.indexes]
    with store.write() as connection:
        for index in indexes:
            index.drop(connection)
    seeder.threads(range(swept), uncounted=False)
    with store.write() as connection:
        _count_in_bulk(connection)
        for index in indexes:
            index.create(connection)
    seeder.threads(range(swept, tail), uncounted=True)
    _vacuum(store)
    began = time.process_time()
    runtime.parts.get(Rollups).sweep()
    seconds = time.process_time() - began
    seeder.threads(range(tail, end), uncounted=True)
    _vacuum(store)
    return seconds / SWEPT


def _vacuum(store):
    """As autovacuum does, in time."""
    if store.dialect == "postgresql":
        with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
