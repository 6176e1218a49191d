"""The running totals of an actor, of a tenant and of all anonymous visitors, and their limits."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from flask_agora.host.settings.budgets import Budget
from flask_agora.messages import Json
from flask_agora.store.database import insert_missing
from flask_agora.store.tables.budgets import budgets
from flask_agora.values.actors import ANONYMOUS_PREFIX, Scope
from flask_agora.values.cost import to_pico

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

PERIODS = ("day", "month")
UNITS = ("tokens", "cost")
_DAY = 86_400

Row = Mapping[Any, Any]


class Account(NamedTuple):
    kind: str
    tenant: str = ""
    owner: str = ""

    @property
    def key(self) -> Json:
        return {"k": self.kind, "t": self.tenant, "o": self.owner}


class Limit(NamedTuple):
    kind: str
    period: str
    unit: str
    most: int
    used: int


def of(scope: Scope) -> list[Account]:
    """In the order of their locks: whoever takes a shared account has taken the actor's."""
    tenant, owner = scope["tenant"], scope["owner"]
    accounts = [Account("actor", tenant, owner)] if owner else []
    if tenant:
        accounts.append(Account("tenant", tenant))
    if owner.startswith(ANONYMOUS_PREFIX):
        accounts.append(Account("anonymous"))
    return accounts


def period_numbers(moment: float) -> dict[str, int]:
    """The UTC day and month, each counted without gaps."""
    date = datetime.fromtimestamp(moment, UTC)
    return {"day": int(moment // _DAY), "month": date.year * 12 + date.month - 1}


def resets_at(period: str, moment: float) -> float:
    following = period_numbers(moment)[period] + 1
    if period == "day":
        return following * _DAY
    return datetime(following // 12, following % 12 + 1, 1, tzinfo=UTC).timestamp()


def used(row: Row | None, period: str, unit: str, now: Mapping[str, int]) -> int:
    """A row may be one period ahead, if another machine's clock reached midnight first."""
    return int(row[f"{period}_{unit}"]) if row and 0 <= row[period] - now[period] <= 1 else 0


def amounts(budget: Budget) -> dict[str, int | None]:
    """A budget's limits, by the name of the column that each applies to."""
    found: dict[str, int | None] = {}
    for period in PERIODS:
        window = getattr(budget, period)
        if window.tokens is not None or "tokens" in window.model_fields_set:
            found[f"{period}_tokens"] = window.tokens
        if "usd" in window.model_fields_set:
            found[f"{period}_cost"] = None if window.usd is None else to_pico(window.usd)
    return found


def may_be_limited(runtime: Runtime, account: Account) -> bool:
    budget = getattr(runtime.settings.quota, account.kind)
    configured = budget.model_fields_set or account.kind == "anonymous"
    return bool(configured) or "quota_loader" in runtime.declarations.callback


def limits(runtime: Runtime, kind: str, row: Row | None, now: Mapping[str, int]) -> list[Limit]:
    """The month comes first: of two spent budgets, it is the one to wait for."""
    most = amounts(getattr(runtime.settings.quota, kind))
    if row and row["limits"] and "quota_loader" in runtime.declarations.callback:
        most |= row["limits"]
    return [
        Limit(kind, period, unit, amount, used(row, period, unit, now))
        for period in reversed(PERIODS)
        for unit in UNITS
        if (amount := most.get(f"{period}_{unit}")) is not None
    ]


_b = budgets.c
_THIS = (
    (_b.kind == sa.bindparam("k"))
    & (_b.tenant == sa.bindparam("t"))
    & (_b.owner == sa.bindparam("o"))
)
_READ = budgets.select().where(_THIS)
_LOCK = _READ.with_for_update()
_UPDATE = budgets.update().where(_THIS)
_ZERO, _ONE = sa.literal_column("0", sa.Integer), sa.literal_column("1", sa.Integer)


def _if_current(period: str, value: Any, otherwise: Any) -> Any:
    is_current = (_b[period] - sa.bindparam(f"this_{period}")).between(_ZERO, _ONE)
    return sa.case((is_current, value), else_=otherwise)


def _held_after(unit: str) -> Any:
    # Erasing an actor removes their row, and with it what a call in flight had held.
    total = _b[f"held_{unit}"] + sa.bindparam(f"hold_{unit}")
    return _b[f"held_{unit}"], sa.case((total > _ZERO, total), else_=_ZERO)


_HOLD = _UPDATE.ordered_values(*map(_held_after, UNITS))
# MySQL assigns from left to right, so the periods move on last.
_SPEND = _UPDATE.ordered_values(
    *(
        (_b[f"{p}_{unit}"], _if_current(p, _b[f"{p}_{unit}"], _ZERO) + sa.bindparam(unit))
        for p in PERIODS
        for unit in UNITS
    ),
    *map(_held_after, UNITS),
    *((_b[p], _if_current(p, _b[p], sa.bindparam(f"this_{p}"))) for p in PERIODS),
)


def read(connection: sa.Connection, account: Account) -> Row | None:
    return connection.execute(_READ, account.key).mappings().first()


def lock(runtime: Runtime, connection: sa.Connection, account: Account) -> Row:
    while (row := connection.execute(_LOCK, account.key).mappings().first()) is None:
        _open(runtime, connection, account)
    return row


def write(connection: sa.Connection, account: Account, **columns: Any) -> None:
    """For an account that this transaction has locked."""
    connection.execute(_UPDATE, account.key | columns)


def hold(connection: sa.Connection, account: Account, tokens: int, cost: int) -> None:
    """Negative amounts give a hold back."""
    connection.execute(_HOLD, account.key | {"hold_tokens": tokens, "hold_cost": cost})


def spend(runtime: Runtime, connection: sa.Connection, account: Account, change: Json) -> None:
    """``change`` has ``tokens``, ``cost``, their ``hold_…``, ``this_day`` and ``this_month``."""
    while not connection.execute(_SPEND, account.key | change).rowcount:
        _open(runtime, connection, account)


def _open(runtime: Runtime, connection: sa.Connection, account: Account) -> None:
    totals = {column.name: 0 for column in budgets.c if isinstance(column.type, sa.Integer)}
    connection.execute(insert_missing(connection, budgets), totals | account._asdict())
