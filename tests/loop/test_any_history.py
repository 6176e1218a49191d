"""Sends, cancels, decisions, provider faults and crashes, mixed in seeded random orders.

Tasks wait in a list and are run one at a time, so that every order can be played and replayed.
A crash strikes just before or just after any commit, and takes the process's memory with it.
"""

import contextlib
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from flask_agora import current_call
from flask_agora.host.tasks import Ticker
from flask_agora.loop.payers import RunPayer
from flask_agora.runs.leases import Leases
from tests.support.host import Host
from tests.support.model_server import answer, call, http_error, thinking

READ, PAY, GRANT = call("find"), call("pay"), call("grant")
REPLIES = {
    "text": "Fine.",
    "nothing": [],
    "read": READ,
    "pay": [thinking("Hm"), PAY],
    "propose": GRANT,
    "mixed": ["Several.", READ, PAY, GRANT, PAY],
    "delegate": [call("ask_helper", task="Help"), PAY],
    "question": call("ask", questions=[{"id": "why", "prompt": "Why?"}]),
    "overloaded": answer("a b c", PAY, fault="error", after=4),
    "cut": answer("a b c", fault="cut", after=1),
    "refused": http_error(400),
    "too long": answer("a", PAY, stop="max_tokens"),
}
ENDED = {"completed", "failed", "cancelled"}
crash_points = st.sampled_from([None] * 8 + list(range(16)))


class Crash(BaseException):
    pass


class World:
    def __init__(self, folder, model):
        self.host = Host(
            folder,
            ask=True,
            delegates_to=["helper"],
            AGORA_EAGER=False,
            AGORA_QUOTA={"actor": {"day": {"tokens": 10**9}}},
        )
        self.host.agora.agent("helper")
        self.host.agora.tool(name="find")(lambda: "Found")
        self.host.agora.action(name="pay")(lambda: self._execute())
        self.host.agora.action(name="grant", approver="finance")(lambda: self._execute())
        self.executed, self.tasks, self.replies = Counter(), [], []
        self.fuse = None
        model.script(lambda request: REPLIES[self.replies.pop(0) if self.replies else "text"])
        runtime = self.host.runtime
        spawn, write = runtime.tasks.spawn, runtime.store.write

        def defer(function, *arguments, **options):
            if function.__name__ == "work":
                spawn(function, *arguments, **options)
            else:
                self.tasks.append((function, arguments))

        @contextlib.contextmanager
        def fragile_write(**options):
            with write(**options) as connection:
                yield connection
                self._burn()
            self._burn()

        runtime.tasks.spawn, runtime.store.write = defer, fragile_write
        for pool in (runtime.jobs._workers, runtime.jobs._overdue):
            pool.submit = lambda function: self.tasks.append((function, ()))

    def _execute(self):
        self.executed[current_call.idempotency_key] += 1
        return "Done"

    def _burn(self):
        if self.fuse == 0:
            raise Crash
        self.fuse = self.fuse and self.fuse - 1

    @contextlib.contextmanager
    def crashing_at(self, point):
        self.fuse = point
        try:
            yield
        except Crash:
            runtime = self.host.runtime
            for memory in (self.tasks, runtime.parts.get(Leases)._runs, runtime.jobs._waiting):
                memory.clear()
        finally:
            self.fuse = None

    def work(self, index=0):
        function, arguments = self.tasks.pop(index % len(self.tasks))
        function(*arguments)


class History(RuleBasedStateMachine):
    def __init__(self, model, reached):
        super().__init__()
        self.model, self.reached = model, reached
        self.folder = tempfile.TemporaryDirectory()
        self.world = World(Path(self.folder.name), model)
        self.host, self.user = self.world.host, self.world.host.user()
        self.numbers, self.accepted, self.approved = itertools.count(), {}, set()
        self.thread = None

    def pick(self, table, index, **wanted):
        found = [row for row in self.host.rows(table) if wanted.items() <= row.items()]
        return found[index % len(found)] if found else None

    @rule(
        replies=st.lists(st.sampled_from(list(REPLIES)), min_size=1, max_size=3),
        crash=crash_points,
        at_once=st.booleans(),
    )
    def send(self, replies, crash, at_once):
        self.world.replies = replies
        body = {"message": f"Message {next(self.numbers)}", "threadId": self.thread}
        with self.world.crashing_at(crash):
            with self.user.events("POST", "/stream", body) as stream:
                started = stream.until("RUN_STARTED")
            self.thread = started["threadId"]
            self.accepted[started["runId"]] = body["message"]
            while at_once and self.world.tasks:
                self.world.work()

    @rule(index=st.integers(0, 3), crash=crash_points)
    def work(self, index, crash):
        with self.world.crashing_at(crash):
            if self.world.tasks:
                self.world.work(index)

    @rule(index=st.integers(0, 3), verdict=st.sampled_from([1, 1, 1, 0]), crash=crash_points)
    def decide(self, index, verdict, crash):
        if row := self.pick("approvals", index, status="pending"):
            user = self.host.user("finance" if row["tool"] == "grant" else "customer")
            with self.world.crashing_at(crash):
                if verdict:
                    self.approved.add(row["id"])
                assert (user.approve if verdict else user.reject)(row["id"]).status_code == 200
                while self.world.tasks:
                    self.world.work()

    @rule(crash=crash_points)
    def skip_a_question(self, crash):
        if row := self.pick("calls", 0, status="question"):
            with self.world.crashing_at(crash):
                assert self.user.post(f"/questions/{row['id']}/skip").status_code == 200

    @rule(index=st.integers(0, 3), crash=crash_points)
    def cancel(self, index, crash):
        if row := self.pick("runs", index, ended_at=None):
            with self.world.crashing_at(crash):
                assert self.user.post(f"/runs/{row['id']}/cancel").json["status"] == "cancelled"

    @rule(crash=crash_points)
    def let_leases_lapse(self, crash):
        self.host.expire_leases()
        with self.world.crashing_at(crash):
            self.host.sweep()

    @rule(index=st.integers(0, 3))
    def deliver_a_job_twice(self, index):
        if row := self.pick("approvals", index):
            self.world.tasks.append((self.host.runtime.jobs.run, ("approval.execute", row["id"])))
            self.world.tasks.append((self.host.runtime.jobs.run, ("run.resume", row["run_id"])))

    @invariant()
    def no_action_runs_twice_or_unapproved(self):
        assert set(self.world.executed) <= self.approved
        assert set(self.world.executed.values()) <= {1}
        assert not self.model.refused

    def teardown(self):
        try:
            self.settle()
            self.check_that_nothing_is_lost()
        finally:
            self.host.close()
            self.folder.cleanup()

    def settle(self):
        """With no more faults, every run ends once people have answered."""
        self.world.replies = []
        for _ in range(60):
            self.let_leases_lapse(None)
            while self.world.tasks:
                self.world.work()
            self.decide(0, 1, None)
            self.skip_a_question(None)
            busy = [a for a in self.host.rows("approvals") if a["settled_at"] is None]
            if not busy and {run["status"] for run in self.host.rows("runs")} <= ENDED:
                return
        pytest.fail(f"Stuck: {self.host.rows('runs')}")

    def check_that_nothing_is_lost(self):
        self.send([], None, True)
        runs = {run["id"]: run for run in self.host.rows("runs")}
        said = [m["content"] for m in self.user.messages(self.thread) if m["role"] == "user"]
        started = [text for id, text in self.accepted.items() if runs[id]["started_at"]]
        assert [text for text in said if text in started] == started
        assert runs[list(self.accepted)[-1]]["status"] == "completed"
        assert all(row["result"] for row in self.host.rows("calls"))
        assert not any(row["held_tokens"] for row in self.host.rows("budgets"))
        for row in self.host.rows("approvals"):
            ran = self.world.executed[row["id"]]
            assert row["status"] == "unknown" or ran == (row["status"] == "succeeded")
        self.no_action_runs_twice_or_unapproved()
        self.reached |= {row["status"] for row in self.host.rows("approvals")}
        self.reached |= {row["outcome"] for row in self.host.rows("ledger")}


@pytest.fixture(autouse=True)
def _no_timers(monkeypatch):
    monkeypatch.setattr(Ticker, "request_tick", lambda self: None)
    monkeypatch.setattr(RunPayer, "pause", lambda *arguments: None)


def test_no_history_breaks_a_guarantee(model):
    options = settings(
        max_examples=40,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    reached = set()
    run_state_machine_as_test(lambda: History(model, reached), settings=options)
    assert reached >= {"succeeded", "superseded", "cancelled", "lost", "failed"}


@pytest.mark.parametrize("reply", ["pay", "propose"])
def test_a_crash_at_each_commit_of_an_approval_breaks_nothing(model, reply):
    reached = set()
    for point in range(14):
        history = History(model, reached)
        history.send([reply], None, True)
        history.decide(0, 1, point)
        history.teardown()
    assert reached >= {"succeeded", "unknown"}
