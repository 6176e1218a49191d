"""The periodic sweep for work left by a crash, a lost job or a deadline."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from flask_agora.budgets.ledger import Ledger
from flask_agora.budgets.pricing import Pricing
from flask_agora.host.functions import Function
from flask_agora.host.given_actors import EarlierLogins
from flask_agora.host.settings import Settings
from flask_agora.host.tasks import Shutdown, Ticker
from flask_agora.loop.actions.attempts import ActionAttempts
from flask_agora.loop.payers import charge_lapsed_holds
from flask_agora.runs import lifecycle
from flask_agora.runs.hooks import Hooks
from flask_agora.runs.jobs import Jobs
from flask_agora.runs.leases import Leases
from flask_agora.runs.transaction import Fenced
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.streams.hub import Hub
from flask_agora.values.errors import Refusal

_BATCH = 200
_MAX_INTERVAL_SECONDS = 10


@dataclass
class Sweeper:
    settings: Settings
    store: Store
    hub: Hub
    jobs: Jobs
    leases: Leases
    shutdown: Shutdown
    hooks: Hooks
    logins: EarlierLogins
    prices: Pricing
    ledger: Ledger
    attempts: ActionAttempts

    def __post_init__(self) -> None:
        interval = min(self.settings.lease_seconds / 2, _MAX_INTERVAL_SECONDS)
        self.ticker = Ticker(self._tick, interval, "sweep")

    def sweep(self) -> Counter[str]:
        """Safe in any number of processes at once. Returns how many of each thing it did."""
        done: Counter[str] = Counter()
        for approval in self._lapsed(rows.approvals):
            with suppress(Fenced, Refusal):  # The row has changed or been deleted meanwhile.
                done["actions interrupted"] += self.attempts.recover_if_lapsed(approval)
        for run in self._lapsed(rows.runs):
            if not self.leases.holder_of(run):
                self.jobs.start(lifecycle.RESUME, run.id, lifecycle.place_of(run))
                done["runs recovered"] += 1
        done.update(job.swept_as for job in self.jobs.start_due())
        self.hub.log.prune()
        chores: list[Function] = [
            partial(charge_lapsed_holds, self.store, self.ledger),
            self.prices.refresh,
        ]
        self.hooks.observe("sweep", [*chores, self.logins.sweep, *self.hooks.sweep])
        return +done

    def _tick(self) -> bool:
        if not self.shutdown.begun:
            self.sweep()
        return not self.shutdown.begun

    def _lapsed(self, table: rows.Rows[Any]) -> Iterator[Any]:
        column = table.c.lease_until
        query = table.table.select().where(column <= time.time()).order_by(column, table.c.id)
        page = query
        while True:
            with self.store.read() as connection:
                found = table.fetch(connection, page.limit(_BATCH))
            yield from found
            if len(found) < _BATCH:
                return
            last = found[-1].lease_until
            page = query.where((column > last) | ((column == last) & (table.c.id > found[-1].id)))
