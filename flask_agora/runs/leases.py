"""Keeps this process's claims alive, and watches for cancels from other processes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import sqlalchemy as sa

from flask_agora.budgets import budget
from flask_agora.host.tasks import Ticker
from flask_agora.loop import model_calls, stopping
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import change
from flask_agora.store import rows
from flask_agora.store.tables.budgets import holds
from flask_agora.values.errors import Refusal
from flask_agora.values.records import Approval, Run

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

_TICK_SECONDS = 0.25
_r, _a = rows.runs.c, rows.approvals.c
_MINE = _r.lease_until.is_not(None) & (_r.holder == sa.bindparam("me"))
_CANCELLED = rows.runs.table.select().where(_r.cancel_at > sa.bindparam("since"), _MINE)
_IDS_A_STATEMENT = 500

Key = TypeVar("Key")


class Leases:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seconds = runtime.settings.lease_seconds
        self._runs: dict[tuple[str, int], ActiveRun] = {}
        self._actions: set[tuple[str, int]] = set()
        self._side_calls: set[str] = set()
        self._renewed_at = 0.0
        self._ticker = Ticker(self._tick, min(_TICK_SECONDS, self._seconds / 6), "renew leases")

    def holder_of(self, run: Run) -> ActiveRun | None:
        return self._runs.get((run.id, run.epoch))

    def executes(self, approval: Approval) -> bool:
        return (approval.id, approval.attempts) in self._actions

    def hold(self, run: ActiveRun) -> None:
        self._runs[run.id, run.epoch] = run
        self._ticker.wake()

    def let_go(self, run: ActiveRun) -> None:
        del self._runs[run.id, run.epoch]

    def executing(self, approval: Approval) -> AbstractContextManager[None]:
        return self._keeping(self._actions, (approval.id, approval.attempts))

    def calling(self, hold_id: str) -> AbstractContextManager[None]:
        """Keeps the budget hold of a model call that is made outside a turn."""
        return self._keeping(self._side_calls, hold_id)

    @contextmanager
    def _keeping(self, claims: set[Key], key: Key) -> Iterator[None]:
        claims.add(key)
        self._ticker.wake()
        try:
            yield
        finally:
            claims.discard(key)

    def give_up(self) -> None:
        """On the way out: let others take over now, without waiting for the leases to lapse."""
        held = list(self._runs.values())
        for run in held:
            run.abandon()
        for run in held:
            if run.record.hold:
                self._settle(run)
        self._extend(until=time.time())

    def _settle(self, run: ActiveRun) -> None:
        """What its call has used is known here. The next holder would charge all that it held."""
        with suppress(Refusal), change(self._runtime, run.record.root_thread_id) as tx:
            record = tx.run(run.id)
            if record.epoch == run.epoch and record.hold:
                if attempt := run.attempt:
                    model_calls.settle(tx, record, attempt, "cancelled")
                    run.attempt = None
                budget.release(tx, record)
                tx.save(record)

    def _tick(self) -> bool:
        if not (self._runs or self._actions or self._side_calls):
            return False
        if self._runtime.shutdown.overdue:
            self.give_up()
            return False
        if time.monotonic() - self._renewed_at >= self._seconds / 3:
            self._extend(until=time.time() + self._seconds)
            self._renewed_at = time.monotonic()
        recent = {"me": self._runtime.id, "since": time.time() - 2 * self._seconds}
        with self._runtime.store.read() as connection:
            cancelled = rows.runs.fetch(connection, _CANCELLED, recent)
        for run in cancelled:
            stopping.cancel_now(self._runtime, run)
        return True

    def _extend(self, until: float) -> None:
        held, actions = dict(self._runs), list(self._actions)
        ids = [id for id, _ in held]
        with self._runtime.store.write(redoable=True) as connection:
            for start in range(0, len(ids), _IDS_A_STATEMENT):
                some = _r.id.in_(ids[start : start + _IDS_A_STATEMENT])
                self._extend_runs(connection, some, held, until)
            for id, attempt in sorted(actions):
                same = (_a.id == id) & (_a.status == "executing") & (_a.attempts == attempt)
                connection.execute(rows.approvals.table.update().where(same).values(due_at=until))
            for id in sorted(self._side_calls):
                connection.execute(holds.update().where(holds.c.id == id).values(expires_at=until))

    def _extend_runs(
        self,
        connection: sa.Connection,
        some: sa.ColumnElement[bool],
        held: dict[tuple[str, int], ActiveRun],
        until: float,
    ) -> None:
        # A locked row is being committed, which renews it; waiting for it could deadlock.
        query = sa.select(_r.id, _r.epoch).where(some).with_for_update(skip_locked=True)
        stored = {row.id: row.epoch for row in connection.execute(query)}
        alive = [id for id, epoch in stored.items() if (id, epoch) in held]
        connection.execute(
            rows.runs.table.update().where(_r.id.in_(alive)).values(lease_until=until)
        )
        for (id, epoch), run in held.items():
            # A run that has just let go by itself has no holder in memory either.
            if stored.get(id, epoch) != epoch and run.record.holder:
                run.abandon()
