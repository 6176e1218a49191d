"""Reserves before each model call, and settles in the ledger after it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from flask_agora import signals
from flask_agora.actors import ANONYMOUS_PREFIX, Scope
from flask_agora.cost import Usage, to_pico
from flask_agora.errors import ConfigurationError, Refusal
from flask_agora.messages import Json, new_id
from flask_agora.records import Run
from flask_agora.runs.change import Change
from flask_agora.store.tables.money import budgets, ledger

if TYPE_CHECKING:
    from flask_agora.runs.runtime import Runtime

MIN_OUTPUT_TOKENS = 1024
WAIT_SECONDS = 10
"""How long a call waits when only other reservations are in its way."""

_b = budgets.c
_ACCOUNT = (
    (_b.kind == sa.bindparam("k"))
    & (_b.tenant == sa.bindparam("t"))
    & (_b.owner == sa.bindparam("o"))
)
_LOCK = budgets.select().where(_ACCOUNT).with_for_update()
_HOLD = (
    budgets.update()
    .where(_ACCOUNT)
    .values(
        held_tokens=_b.held_tokens + sa.bindparam("more_tokens"),
        held_cost=_b.held_cost + sa.bindparam("more_cost"),
    )
)


def _spend(period: str, unit: str) -> Any:
    so_far = sa.case(
        (_b[period] >= sa.bindparam(f"this_{period}"), _b[f"{period}_{unit}"]), else_=0
    )
    return _b[f"{period}_{unit}"], so_far + sa.bindparam(unit)


# MySQL assigns from left to right, so the periods move on last.
_SETTLE = (
    budgets.update()
    .where(_ACCOUNT)
    .ordered_values(
        *(_spend(period, unit) for period in ("day", "month") for unit in ("tokens", "cost")),
        (_b.held_tokens, _b.held_tokens + sa.bindparam("more_tokens")),
        (_b.held_cost, _b.held_cost + sa.bindparam("more_cost")),
        (_b.day, sa.bindparam("this_day")),
        (_b.month, sa.bindparam("this_month")),
    )
)
_RECORD = ledger.insert()


class QuotaExceeded(Refusal):
    def __init__(self, kind: str, period: str) -> None:
        message = f"The {kind} budget for this {period} is spent."
        super().__init__(429, "quota_exceeded", message, details={"scope": kind, "period": period})


@dataclass(slots=True)
class Spend:
    """One attempt, as it goes into the ledger."""

    model: str
    usage: Usage | None
    outcome: str
    """``ok``, ``failed``, ``cancelled``, or ``lost`` with its process."""
    purpose: str = "chat"
    started_at: float | None = None


def _periods() -> dict[str, int]:
    today = datetime.fromtimestamp(time.time(), UTC)
    month = today.year * 100 + today.month
    return {"day": month * 100 + today.day, "month": month}


def _accounts(scope: Scope) -> list[Json]:
    """Always in one order, which is the order of their locks."""
    accounts = [{"k": "actor", "t": scope["tenant"], "o": scope["owner"]}]
    if scope["tenant"]:
        accounts.append({"k": "tenant", "t": scope["tenant"], "o": ""})
    if scope["owner"].startswith(ANONYMOUS_PREFIX):
        accounts.append({"k": "anonymous", "t": "", "o": ""})
    return accounts


def _open_account(runtime: Runtime, connection: sa.Connection, account: Json) -> None:
    row = dict.fromkeys(_b.keys(), 0)
    key = {"kind": account["k"], "tenant": account["t"], "owner": account["o"]}
    connection.execute(runtime.store.insert_missing(budgets), row | key)


def _limits(runtime: Runtime, kind: str) -> list[tuple[str, str, int]]:
    found = []
    for period in ("day", "month"):
        window = getattr(getattr(runtime.settings.quota, kind), period)
        if window.tokens is not None:
            found.append((period, "tokens", window.tokens))
        if window.usd is not None:
            found.append((period, "cost", to_pico(window.usd)))
    return found


def reserve(
    runtime: Runtime,
    connection: sa.Connection,
    scope: Scope,
    model: str,
    input_tokens: int,
    max_tokens: int,
) -> Json | None:
    """A hold on every budget of this scope; ``None`` if other holds are in the way."""
    rates = runtime.prices.rates(model)
    prices = {"tokens": (1, 1), "cost": (0, 0)}
    if rates:
        prices["cost"] = (to_pico(rates.input) // 10**6, to_pico(rates.output) // 10**6)
    limited = [account for account in _accounts(scope) if _limits(runtime, account["k"])]
    floor, blocked = min(max_tokens, MIN_OUTPUT_TOKENS), False
    for account in limited:
        while (row := connection.execute(_LOCK, account).mappings().first()) is None:
            _open_account(runtime, connection, account)
        for period, unit, limit in _limits(runtime, account["k"]):
            if unit == "cost" and not rates:
                raise ConfigurationError(
                    f"AGORA_QUOTA has a USD limit, but {model!r} has no price. "
                    "Add it to AGORA_PRICES."
                )
            used = row[f"{period}_{unit}"] if row[period] >= _periods()[period] else 0
            per_input, per_output = prices[unit]
            left = limit - used - input_tokens * per_input
            if left < floor * per_output:
                raise QuotaExceeded(account["k"], period)
            left -= row[f"held_{unit}"]
            blocked = blocked or left < floor * per_output
            max_tokens = int(min(max_tokens, left // per_output if per_output else math.inf))
    if blocked:
        return None
    hold = {
        "model": model,
        "input_tokens": input_tokens,
        "max_tokens": max_tokens,
        "kinds": [account["k"] for account in limited],
        **{unit: input_tokens * i + max_tokens * o for unit, (i, o) in prices.items()},
    }
    for account in limited:
        connection.execute(_HOLD, account | _held(hold, account, 1))
    return hold


def _held(hold: Json | None, account: Json, sign: int) -> Json:
    if hold is None or account["k"] not in hold["kinds"]:
        return {"more_tokens": 0, "more_cost": 0}
    return {"more_tokens": sign * hold["tokens"], "more_cost": sign * hold["cost"]}


def record(
    runtime: Runtime,
    connection: sa.Connection,
    scope: Scope,
    spend: Spend,
    hold: Json | None = None,
    run_id: str | None = None,
) -> Json:
    """Write one ledger row, add it to the budgets, and give back its hold."""
    usage = spend.usage or Usage()
    usd, source = runtime.prices.cost(spend.model, usage) if spend.usage else (None, None)
    entry: Json = {
        "id": new_id(),
        **scope,
        "created_at": time.time(),
        "started_at": spend.started_at,
        "run_id": run_id,
        "model": spend.model,
        "purpose": spend.purpose,
        "outcome": spend.outcome,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cost": None if usd is None else to_pico(usd),
        "cost_source": source,
    }
    connection.execute(_RECORD, entry)
    spent = {"tokens": usage.total_tokens, "cost": entry["cost"] or 0}
    spent |= {f"this_{period}": value for period, value in _periods().items()}
    for account in _accounts(scope):
        while not connection.execute(_SETTLE, account | spent | _held(hold, account, -1)).rowcount:
            _open_account(runtime, connection, account)
    return entry


def reserve_for(tx: Change, run: Run, model: str, input_tokens: int) -> bool:
    """Replace the run's hold. False if other holds are in the way."""
    release(tx, run)
    max_tokens = tx.runtime.settings.max_tokens
    run.hold = reserve(tx.runtime, tx.connection, run.scope, model, input_tokens, max_tokens)
    return run.hold is not None


def settle(tx: Change, run: Run, spend: Spend) -> None:
    entry = record(tx.runtime, tx.connection, run.scope, spend, run.hold, run.id)
    run.hold = None
    run.input_tokens += entry["input_tokens"]
    run.output_tokens += entry["output_tokens"]
    run.cache_read_tokens += entry["cache_read_tokens"]
    run.cache_write_tokens += entry["cache_write_tokens"]
    run.cost = None if run.cost is None or entry["cost"] is None else run.cost + entry["cost"]
    if signals.usage_recorded.receivers:
        tx.after(lambda: signals.notify(signals.usage_recorded, tx.runtime.app, entry=entry))


def settle_lost(tx: Change, run: Run) -> None:
    """Its holder died or does not answer, so a call may have been made, at an unknown cost."""
    if run.hold:
        settle(tx, run, Spend(run.hold["model"], None, "lost"))


def release(tx: Change, run: Run) -> None:
    """Give back a hold that no call used."""
    hold, run.hold = run.hold, None
    for account in _accounts(run.scope) if hold else ():
        if hold and account["k"] in hold["kinds"]:
            tx.connection.execute(_HOLD, account | _held(hold, account, -1))
