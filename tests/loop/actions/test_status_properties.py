"""Whatever a host's function does, the status that is recorded for its call is true."""

import random
from collections import Counter

import pytest
import sqlalchemy as sa
from flask import g

from flask_agora import NOBODY
from tests.loop.actions.host_programs import (
    KINDS,
    REFUSALS,
    Attempt,
    Declared,
    shapes_of,
    some_program,
)
from tests.loop.actions.scripted import ask_for
from tests.support.processes import wait_until

OPTIONS = {"plain": {}, "idempotent": {"idempotent": True}, "atomic": {"atomic": True}}
REACHABLE = {(kind, status) for kind in KINDS for status in ("succeeded", "failed")} | {
    ("plain", "unknown"),
    ("idempotent", "unknown"),
}


class World:
    """A host with a tool of each kind and shape. The tools run the program that a call names."""

    def __init__(self, host, commits_at_teardown):
        self.host, self.programs, db = host, [], host.db

        class Entry(db.Model):
            id = sa.Column(sa.Integer, primary_key=True)
            serial = sa.Column(sa.Integer, nullable=False)
            mark = sa.Column(sa.String(20), nullable=False)

        def body(serial: int):
            return Attempt(self.programs[serial], db, Entry, serial).run()

        @host.app.teardown_appcontext
        def tear_down(error):
            if commits_at_teardown:
                db.session.commit()
            if "attempt" in g:
                g.attempt.torn_down = True

        host.agora.errorhandler(Declared)(str)
        for shape, function in shapes_of(body).items():
            timeout = 0.1 if shape == "hanging" else 60
            host.agora.tool(name=f"read_{shape}", timeout=timeout)(function)
            for kind, options in OPTIONS.items():
                name = f"{kind}_{shape}"
                host.agora.action(name=name, timeout=timeout, approver=NOBODY, **options)(function)
        with host.app.app_context():
            db.create_all()

    def play(self, program):
        """Return its call's statuses, before and after it stopped hanging, and its rows."""
        serial = len(self.programs)
        self.programs.append(program)
        try:
            answer = ask_for(self.host, f"{program.kind}_{program.shape}", serial=serial)
            statuses = [self._status(answer)]
        finally:
            program.wake.set()
        wait_until(lambda: all(attempt.torn_down for attempt in program.attempts))
        statuses.append(self._status(answer))
        with self.host.app.app_context():
            query = sa.text("SELECT mark FROM entry WHERE serial = :serial")
            return statuses, sorted(self.host.db.session.scalars(query, {"serial": serial}))

    def _status(self, answer):
        [call] = [row for row in self.host.rows("calls") if row["run_id"] == answer["runId"]]
        return call["status"]


def check(program, status, rows):
    assert (program.kind, status) in REACHABLE
    if status == "succeeded":
        assert any(attempt.reached_end for attempt in program.attempts)
    if program.kind == "read":
        assert rows == []
    elif status == "succeeded":
        written = [
            sorted(each.kept + each.pending) for each in program.attempts if each.reached_end
        ]
        if program.kind == "idempotent":
            assert any(set(marks) <= set(rows) for marks in written)
        else:
            assert rows in written
    elif status == "failed":
        assert rows == []
        # Nobody can see an effect outside the database, so a refusal is the host's own word.
        acted = [attempt for attempt in program.attempts if attempt.acted_outside]
        assert not acted or (program.ending in REFUSALS and acted == program.attempts[-1:])
    if program.kind == "plain":
        assert len(program.attempts) <= 1


@pytest.mark.parametrize("commits_at_teardown", [False, True])
def test_no_status_is_untrue(make_host, database_url, commits_at_teardown):
    is_sqlite = database_url.startswith("sqlite")
    # An attempt that meets the lock of one that hangs should give up soon.
    url = f"{database_url}?timeout=0.05" if is_sqlite else database_url
    world = World(make_host(SQLALCHEMY_DATABASE_URI=url), commits_at_teardown)
    least = 150 if is_sqlite else 40
    chance, reached = random.Random(f"{url.partition(':')[0]} {commits_at_teardown}"), Counter()
    while reached.total() < 400 and (reached.total() < least or reached.keys() != REACHABLE):
        program = some_program(chance)
        statuses, rows = world.play(program)
        print(program, statuses, rows)
        for status in statuses:
            check(program, status, rows)
        reached[program.kind, statuses[0]] += 1
    assert reached.keys() == REACHABLE
