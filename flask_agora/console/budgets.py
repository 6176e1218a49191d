"""Budgets and prices."""

from dataclasses import asdict

import sqlalchemy as sa
from typing_extensions import TypedDict

from flask_agora.budgets.prices.rates import doubt
from flask_agora.console import ranking, totals
from flask_agora.console.queries import BudgetFilter, DateRange, Ranking, month_of, today
from flask_agora.console.reading import Reading
from flask_agora.console.shapes import SpendView
from flask_agora.runtime import Runtime
from flask_agora.store.tables.budgets import budgets
from flask_agora.values.actors import ALL_TENANTS
from flask_agora.values.shapes import WindowView

_b = budgets.c


class BudgetView(TypedDict):
    scope: str
    tenant: str | None
    actor: str | None
    actorLabel: str | None
    windows: list[WindowView]


class BudgetsView(TypedDict):
    items: list[BudgetView]
    nextCursor: str | None
    shared: list[BudgetView]


class PriceView(TypedDict):
    modelId: str
    inputPricePer1m: float | None
    outputPricePer1m: float | None
    cacheReadPricePer1m: float | None
    cacheWritePricePer1m: float | None
    source: str | None
    tiered: bool
    warning: str | None


def accounts(reading: Reading, query: BudgetFilter) -> BudgetsView:
    """The budgets of a page of this month's spenders, the costliest first, and the shared ones."""
    first, last = month_of(today())
    paging = query.model_dump(include={"limit", "cursor"}, exclude_unset=True)
    month = {"from": first, "to": last}
    if query.actor:
        size = query.size(reading.runtime.settings.limits)
        found = _rows(reading, "actor", _b.owner == query.actor, most=size)
        items, cursor = list(found.values()), None
    else:
        page = ranking.top_spenders(reading, "actor", Ranking.model_validate(month | paging))
        items, cursor = _of_spenders(reading, "actor", page["items"]), page["nextCursor"]
    tenants = ranking.top_spenders(reading, "tenant", Ranking.model_validate(month))["items"]
    shared = [*_of_spenders(reading, "tenant", tenants), *_rows(reading, "anonymous").values()]
    return {"items": items, "nextCursor": cursor, "shared": shared}


def _of_spenders(reading: Reading, kind: str, spenders: list[SpendView]) -> list[BudgetView]:
    keys = [(each["tenant"] or "", each.get("actor") or "") for each in spenders]
    tenants, owners = {key[0] for key in keys}, {key[1] for key in keys}
    found = _rows(reading, kind, _b.tenant.in_(tenants), _b.owner.in_(owners))
    return [found[key] for key in keys if key in found]


def _rows(
    reading: Reading, kind: str, *conditions: sa.ColumnElement[bool], most: int | None = None
) -> dict[tuple[str, str], BudgetView]:
    query = budgets.select().where(_b.kind == kind, reading.within(_b.tenant), *conditions)
    found = {}
    for row in reading.connection.execute(query.limit(most)).mappings():
        view: BudgetView = {
            "scope": kind,
            "tenant": row["tenant"] or None,
            "actor": row["owner"] or None,
            "actorLabel": None,
            "windows": reading.runtime.quotas.windows(kind, row),
        }
        found[row["tenant"], row["owner"]] = reading.labelled(view, "actor")
    return found


def runs_the_deployment(reading: Reading) -> bool:
    """Whether all rows are the reader's: as ``ALL_TENANTS``, or in an app that has no tenants."""
    if reading.tenant != "":
        return reading.tenant is ALL_TENANTS
    return reading.connection.scalar(sa.select(_b.kind).where(_b.kind == "tenant").limit(1)) is None


def models(reading: Reading) -> list[str]:
    """The models that the app is set up with, and those that the reader's rows have used."""
    used = [
        each["modelId"]
        for each in totals.spend_by_model(reading, DateRange.model_validate({}))["items"]
    ]
    return sorted({*reading.runtime.prices.models(), *used})


def price_view(runtime: Runtime, model: str) -> PriceView:
    price = runtime.prices.find(model)
    rates = asdict(price.rates) if price else {}
    return {
        "modelId": model,
        "inputPricePer1m": _number(rates.get("input")),
        "outputPricePer1m": _number(rates.get("output")),
        "cacheReadPricePer1m": _number(rates.get("cache_read")),
        "cacheWritePricePer1m": _number(rates.get("cache_write")),
        "source": price.source if price else None,
        "tiered": bool(price and price.tiers),
        "warning": doubt(price.rates) if price else None,
    }


def _number(rate: str | None) -> float | None:
    return None if rate is None else float(rate)
