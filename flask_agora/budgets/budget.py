"""Reserves before each model call, and settles in the ledger after it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import sqlalchemy as sa

from flask_agora import signals
from flask_agora.budgets import accounts
from flask_agora.budgets.accounts import Account, Limit, Row
from flask_agora.budgets.prices.lookup import unpriced
from flask_agora.messages import Json, new_id
from flask_agora.runs.transaction import Transaction
from flask_agora.store.tables.budgets import ledger
from flask_agora.values import events
from flask_agora.values.actors import MAX_ID_LENGTH, Actor, Scope
from flask_agora.values.cost import Usage, to_pico
from flask_agora.values.errors import ConfigurationError, Refusal
from flask_agora.values.records import Run

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

MIN_OUTPUT_TOKENS = 1024
WAIT_SECONDS = 10
"""How long a call waits when only other reservations are in its way."""

_RECORD = ledger.insert()
_WHOSE = {"actor": "Your", "tenant": "Your organization's", "anonymous": "The visitors'"}
_WHEN = {"day": "today", "month": "this month"}


class QuotaExceeded(Refusal):
    def __init__(self, limit: Limit) -> None:
        now = time.time()
        resets_at = accounts.resets_at(limit.period, now)
        state = "is spent" if limit.used >= limit.most else "has too little left for this"
        super().__init__(
            429,
            "quota_exceeded",
            f"{_name(limit)} {state}.",
            retry_after=resets_at - now,
            details={
                "scope": limit.kind,
                "period": limit.period,
                "resetsAt": events.iso(resets_at),
            },
        )

    def announce(self, runtime: Runtime, actor: Actor, run_id: str | None = None) -> None:
        """Call this outside the transaction that it ended."""
        which = {key: self.details[key] for key in ("scope", "period")}
        signals.notify(signals.quota_exceeded, runtime.app, actor=actor, run_id=run_id, **which)


def crowded() -> Refusal:
    message = "Other replies are using the rest of the budget. Try again shortly."
    return Refusal(429, "quota_exceeded", message, retry_after=WAIT_SECONDS)


def _name(limit: Limit) -> str:
    return f"{_WHOSE[limit.kind]} budget for {_WHEN[limit.period]}"


@dataclass(slots=True)
class Spend:
    """One attempt, as it goes into the ledger."""

    model: str
    usage: Usage | None
    outcome: str
    """``ok``, ``failed``, ``cancelled``, or ``lost`` with its process."""
    purpose: str = "chat"
    started_at: float | None = None


def reserve(
    runtime: Runtime,
    connection: sa.Connection,
    scope: Scope,
    model: str,
    input_tokens: int,
    max_tokens: int,
    spare: int = 0,
) -> Json | None:
    """A hold on every budget of this scope; ``None`` if other holds are in the way.

    ``spare`` further input tokens are held only if that neither refuses nor shortens the call.
    """
    hold: Json = {"model": model, "input_tokens": input_tokens, "max_tokens": max_tokens}
    hold["limits"] = []
    everyone = accounts.of(scope)
    if not any(accounts.may_be_limited(runtime, account) for account in everyone):
        return hold
    now, held = accounts.period_numbers(time.time()), {}
    for account in everyone:
        if account.kind == "actor" or accounts.may_be_limited(runtime, account):
            held[account.kind] = row = accounts.lock(runtime, connection, account)
            hold["limits"] += accounts.limits(runtime, account.kind, row, now)
    if spare and _fits(runtime, hold | {"input_tokens": input_tokens + spare}, held):
        hold["input_tokens"] += spare
    weights = _weights(runtime, hold)
    floor = min(max_tokens, MIN_OUTPUT_TOKENS)
    for limit in hold["limits"]:
        for_input, per_output = weights[limit.unit]
        left = limit.most - limit.used - for_input
        if left < floor * per_output:
            raise QuotaExceeded(limit)
        left -= held[limit.kind][f"held_{limit.unit}"]
        if left < max_tokens * per_output:
            max_tokens = left // per_output if per_output else -1
    if max_tokens < floor:
        return None
    hold["max_tokens"] = max_tokens
    hold |= {unit: for_input + max_tokens * each for unit, (for_input, each) in weights.items()}
    for account in everyone:
        if _holds(hold, account):
            accounts.hold(connection, account, hold["tokens"], hold["cost"])
    return hold


def _fits(runtime: Runtime, hold: Json, held: dict[str, Row]) -> bool:
    """Whether every budget has room for all of this call, beside the other holds."""
    weights = _weights(runtime, hold).items()
    needed = {unit: for_input + hold["max_tokens"] * each for unit, (for_input, each) in weights}
    return all(
        limit.used + held[limit.kind][f"held_{limit.unit}"] + needed[limit.unit] <= limit.most
        for limit in hold["limits"]
    )


def _weights(runtime: Runtime, hold: Json) -> dict[str, tuple[int, int]]:
    """In each unit, what the call's input takes, and what each token of output does."""
    model, input_tokens = hold["model"], hold["input_tokens"]
    weights = {"tokens": (input_tokens, 1), "cost": (0, 0)}
    if not any(limit.unit == "cost" for limit in hold["limits"]):
        return weights
    if rates := runtime.prices.rates(model, input_tokens):
        # At worst the whole prompt is written to the cache.
        written = rates.cache_write_1h if runtime.catalog.caches_long(model) else rates.cache_write
        dearest = max(rates.input, written)
        cost = (to_pico(dearest * input_tokens / 10**6), to_pico(rates.output / 10**6))
        return weights | {"cost": cost}
    if runtime.settings.quota.reported_cost_only:
        return weights | {"cost": (1, 0)}
    raise ConfigurationError(f"AGORA_QUOTA has a USD limit. {unpriced(model)}")


def _holds(hold: Json | None, account: Account) -> bool:
    return bool(hold and any(kind == account.kind for kind, *_ in hold["limits"]))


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
        "model": spend.model[:MAX_ID_LENGTH],
        "purpose": spend.purpose,
        "outcome": spend.outcome,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "long_cache_write_tokens": usage.long_cache_write_tokens,
        "cost": None if usd is None else to_pico(usd),
        "cost_source": source,
    }
    connection.execute(_RECORD, entry)
    now = accounts.period_numbers(entry["created_at"])
    change = _counted(runtime, entry, hold) | {"this_day": now["day"], "this_month": now["month"]}
    for account in accounts.of(scope):
        for unit in accounts.UNITS:
            change[f"hold_{unit}"] = -hold[unit] if hold and _holds(hold, account) else 0
        accounts.spend(runtime, connection, account, change)
    return entry


def _counted(runtime: Runtime, entry: Json, hold: Json | None) -> Json:
    """What a ledger row takes from a budget. A lost call may have used all that it held."""
    if entry["outcome"] == "lost" and hold and hold["limits"]:
        tokens, cost = hold["tokens"], hold["cost"]
    else:
        prompt = entry["input_tokens"] + entry["cache_read_tokens"] + entry["cache_write_tokens"]
        tokens, cost = prompt + entry["output_tokens"], entry["cost"] or 0
    counts = entry["cost_source"] == "provider" or not runtime.settings.quota.reported_cost_only
    return {"tokens": tokens, "cost": cost if counts else 0}


def announce(runtime: Runtime, entry: Json) -> None:
    """Call this once the row is committed."""
    signals.notify(signals.usage_recorded, runtime.app, entry=entry)


def warning(runtime: Runtime, limits: Iterable[Limit]) -> Json | None:
    """About the fullest of these budgets, if it has reached ``warn_at``."""
    shares = {limit: limit.used / limit.most if limit.most else 1.0 for limit in limits}
    if not shares or max(shares.values()) < runtime.settings.quota.warn_at:
        return None
    fullest = max(shares, key=shares.__getitem__)
    percent = min(fullest.used * 100 // fullest.most, 100) if fullest.most else 100
    return {
        "scope": fullest.kind,
        "period": fullest.period,
        "ratio": round(shares[fullest], 4),
        "resetsAt": events.iso(accounts.resets_at(fullest.period, time.time())),
        "message": f"{_name(fullest)} is {percent}% spent.",
    }


def reserve_for(
    tx: Transaction,
    run: Run,
    model: str,
    input_tokens: int,
    max_tokens: int | None = None,
    *,
    spare: int = 0,
) -> bool:
    """Replace the run's hold. False if other holds are in the way."""
    release(tx, run)
    max_tokens = max_tokens or tx.runtime.settings.max_tokens
    run.hold = reserve(tx.runtime, tx.connection, run.scope, model, input_tokens, max_tokens, spare)
    if run.hold:
        run.hold["day"] = accounts.period_numbers(tx.now)["day"]
    return run.hold is not None


def settle(tx: Transaction, run: Run, spend: Spend) -> None:
    entry = record(tx.runtime, tx.connection, run.scope, spend, run.hold, run.id)
    hold, run.hold = run.hold, None
    run.input_tokens += entry["input_tokens"]
    run.output_tokens += entry["output_tokens"]
    run.cache_read_tokens += entry["cache_read_tokens"]
    run.cache_write_tokens += entry["cache_write_tokens"]
    run.cost = None if run.cost is None or entry["cost"] is None else run.cost + entry["cost"]
    if hold and hold["limits"] and not run.state.get("warned"):
        _warn(tx, run, hold, _counted(tx.runtime, entry, hold))
    if signals.usage_recorded.receivers:
        tx.after(announce, tx.runtime, entry)


def _warn(tx: Transaction, run: Run, hold: Json, spent: Json) -> None:
    """From the totals that the reservation saw, so it takes no query."""
    if hold["day"] != accounts.period_numbers(tx.now)["day"]:
        return
    before = [Limit(*fields) for fields in hold["limits"]]
    after = [limit._replace(used=limit.used + spent[limit.unit]) for limit in before]
    if found := warning(tx.runtime, after):
        run.state["warned"] = True
        tx.emit(run, events.custom("quota", found))


def settle_lost(tx: Transaction, run: Run) -> None:
    """Its holder died or does not answer, so a call may have been made, at an unknown cost."""
    if run.hold:
        settle(tx, run, Spend(run.hold["model"], None, "lost"))


def release(tx: Transaction, run: Run) -> None:
    """Give back a hold that no call used."""
    hold, run.hold = run.hold, None
    if hold is None or not hold["limits"]:
        return
    for account in accounts.of(run.scope):
        if _holds(hold, account):
            accounts.hold(tx.connection, account, -hold["tokens"], -hold["cost"])
        elif account.kind == "actor":
            accounts.lock(tx.runtime, tx.connection, account)
