"""An actor's budgets as a client sees them, and the limits that the host sets for each actor."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, overload

from pydantic import ValidationError

from flask_agora.budgets import accounts, budget
from flask_agora.budgets.accounts import Row
from flask_agora.host.settings.budgets import Budgets
from flask_agora.loop import side_calls
from flask_agora.values.actors import Actor
from flask_agora.values.cost import to_usd
from flask_agora.values.errors import ConfigurationError
from flask_agora.values.events import iso
from flask_agora.values.shapes import QuotaView, WindowView

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime


class Upkeep:
    """The hooks that keep limits, prices and holds current."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def send(self, submission: Any) -> None:
        load_limits(self._runtime, submission.actor)

    def sweep(self) -> None:
        side_calls.recover_holds(self._runtime)
        self._runtime.prices.refresh()

    def reset(self) -> None:
        self._runtime.prices.refresh()


def load_limits(runtime: Runtime, actor: Actor) -> None:
    """Store the ``quota_loader``'s answer with the totals, where jobs and sub-agents find it."""
    loader = runtime.declarations.callback.get("quota_loader")
    if loader is None:
        return
    answer = loader(actor)
    try:
        given = Budgets.model_validate({} if answer is None else answer)
    except ValidationError as error:
        raise ConfigurationError(
            "quota_loader must return None, or the 'actor' and 'tenant' parts of AGORA_QUOTA."
        ) from error
    for account in accounts.of(actor.scope):
        if account.kind == "anonymous":
            continue
        limits = accounts.amounts(getattr(given, account.kind)) or None
        with runtime.store.read() as connection:
            row = accounts.read(connection, account)
        if (row["limits"] if row else None) != limits:
            with runtime.store.write() as connection:
                accounts.lock(runtime, connection, account)
                accounts.write(connection, account, limits=limits)


def report(runtime: Runtime, actor: Actor) -> QuotaView:
    """The actor's own day and month, and the shared windows that have a limit."""
    load_limits(runtime, actor)
    with runtime.store.read() as connection:
        rows = {each.kind: accounts.read(connection, each) for each in accounts.of(actor.scope)}
    now = accounts.period_numbers(time.time())
    limits = [limit for kind in rows for limit in accounts.limits(runtime, kind, rows[kind], now)]
    limited = {(limit.kind, limit.period) for limit in limits}
    shown = [
        window
        for kind, row in rows.items()
        for window in windows(runtime, kind, row)
        if kind == "actor" or (kind, window["period"]) in limited
    ]
    return {"windows": shown, "warning": budget.warning(runtime, limits)}


def windows(runtime: Runtime, kind: str, row: Row | None) -> list[WindowView]:
    """The day and the month of one row of ``agora_budgets``."""
    moment = time.time()
    now = accounts.period_numbers(moment)
    most = {
        (each.period, each.unit): each.most for each in accounts.limits(runtime, kind, row, now)
    }
    return [
        {
            "scope": kind,
            "period": period,
            "usedTokens": accounts.used(row, period, "tokens", now),
            "limitTokens": most.get((period, "tokens")),
            "usedUsd": _usd(accounts.used(row, period, "cost", now)),
            "limitUsd": _usd(most.get((period, "cost"))),
            "resetsAt": iso(accounts.resets_at(period, moment)),
        }
        for period in accounts.PERIODS
    ]


@overload
def _usd(pico: int) -> float: ...
@overload
def _usd(pico: None) -> None: ...
def _usd(pico: int | None) -> float | None:
    return None if pico is None else float(to_usd(pico))
