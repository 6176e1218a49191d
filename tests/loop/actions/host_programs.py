"""Generates what a host's function does, and does it while keeping its own record."""

import asyncio
import contextlib
import functools
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

import sqlalchemy as sa
from flask import abort, g, jsonify

from flask_agora import ToolError

KINDS = ["read", "plain", "idempotent", "atomic"]


class Declared(Exception):
    pass


def _raise(error):
    raise error


def _circle():
    circle = []
    circle.append(circle)
    return circle


REFUSALS = {
    "ToolError": lambda: _raise(ToolError("No.")),
    "abort(404)": lambda: abort(404),
    "declared error": lambda: _raise(Declared("No.")),
    "answer 409": lambda: (jsonify(error="No."), 409),
}
CRASHES = {
    "abort(500)": lambda: abort(500),
    "KeyError": lambda: {}["missing"],
    "TimeoutError": lambda: _raise(TimeoutError()),
    "SystemExit": lambda: sys.exit(1),
    "Future": Future,
}
RESULTS = {
    "None": lambda: None,
    "False": lambda: False,
    "text": lambda: "Paid \0 \ud800",
    "dict": lambda: {"rate": float("nan"), (1, 2): {3}},
    "jsonify": lambda: jsonify(paid=True),
    "object": object,
    "bytes": lambda: b"\xff",
    "circle": _circle,
    "lazy": lambda: (number for number in range(3)),
}
ENDINGS = REFUSALS | CRASHES | RESULTS
STEPS = ["add", "add", "insert", "insert", "flush", "commit", "commit", "roll_back", "savepoint"]


def _decorated(function, finish=lambda value: value):
    return functools.wraps(function)(lambda **values: finish(function(**values)))


def shapes_of(body):
    """The ways to write a function that has this body."""

    def yields(serial: int):
        yield body(serial)

    async def waits(serial: int):
        return body(serial)

    return {
        "function": body,
        "hanging": body,
        "generator": _decorated(yields),
        "async": _decorated(waits),
        "awaited": _decorated(waits, asyncio.run),
    }


@dataclass(eq=False)
class Program:
    kind: str
    shape: str
    steps: list
    ending: str
    careless: bool
    """Whether it swallows what its steps raise."""
    attempts: list = field(default_factory=list)
    wake: threading.Event = field(default_factory=threading.Event, repr=False)


def some_program(chance):
    kind = chance.choice(KINDS)
    [shape] = chance.choices(
        ["function", "hanging", "generator", "async", "awaited"], [24, 2, 1, 1, 1]
    )
    extra = ["act_outside"] * 2 if kind in ("plain", "idempotent") else []
    steps = chance.choices([*STEPS, *extra, "break_a_constraint"], k=chance.randint(0, 5))
    if chance.random() < 0.15:
        # Any later, and on SQLite it would wait for the session's own lock.
        steps.insert(0, chance.choice(["commit_elsewhere", "autocommit_elsewhere"]))
    if shape == "hanging":
        steps.insert(chance.randint(0, len(steps)), "hang")
    ending = chance.choice(list(chance.choice([REFUSALS, CRASHES, RESULTS, RESULTS])))
    return Program(kind, shape, steps, ending, careless=chance.random() < 0.4)


@dataclass(eq=False)
class Attempt:
    """One call of a program's function. Each public method but `run` is a step."""

    program: Program = field(repr=False)
    db: object = field(repr=False)
    entry: type = field(repr=False)
    serial: int
    pending: list = field(default_factory=list)
    kept: list = field(default_factory=list)
    """The marks of the rows that it has committed, as far as it can tell."""
    acted_outside: bool = False
    reached_end: bool = False
    torn_down: bool = False

    def run(self):
        g.attempt = self
        self.program.attempts.append(self)
        for index, step in enumerate(self.program.steps):
            self.mark = f"{self.program.attempts.index(self)}.{index}"
            with contextlib.suppress(*[Exception] * self.program.careless):
                getattr(self, step)()
        self.reached_end = self.program.ending in RESULTS
        return ENDINGS[self.program.ending]()

    def add(self):
        self.db.session.add(self.entry(serial=self.serial, mark=self.mark))
        self.pending.append(self.mark)

    def insert(self):
        self._insert(self.db.session, self.mark)
        self.pending.append(self.mark)

    def savepoint(self):
        with self.db.session.begin_nested():
            self._insert(self.db.session, self.mark)
        self.pending.append(self.mark)

    def break_a_constraint(self):
        self._insert(self.db.session, None)

    def flush(self):
        self.db.session.flush()

    def commit(self):
        self.db.session.commit()
        self.kept, self.pending = self.kept + self.pending, []

    def roll_back(self):
        self.db.session.rollback()
        self.pending = []

    def commit_elsewhere(self, **options):
        with self.db.engine.connect().execution_options(**options) as connection:
            self._insert(connection, self.mark)
            connection.commit()
        self.kept.append(self.mark)

    def autocommit_elsewhere(self):
        self.commit_elsewhere(isolation_level="AUTOCOMMIT")

    def act_outside(self):
        self.acted_outside = True

    def hang(self):
        if self is self.program.attempts[0]:
            self.program.wake.wait(60)

    def _insert(self, target, mark):
        statement = sa.text("INSERT INTO entry (serial, mark) VALUES (:serial, :mark)")
        target.execute(statement, {"serial": self.serial, "mark": mark})
