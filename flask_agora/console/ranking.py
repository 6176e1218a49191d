"""Ranks actors or tenants by their spend over any days."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from flask_agora.console import totals
from flask_agora.console.queries import DateRange, Ranking
from flask_agora.console.reading import Reading
from flask_agora.console.shapes import SpendView
from flask_agora.features.rollups.tables import spenders
from flask_agora.features.rollups.totals import SPEND, uncounted
from flask_agora.store.tables.budgets import ledger
from flask_agora.values.shapes import Page


def top_spenders(reading: Reading, kind: str, query: Ranking) -> Page[SpendView]:
    """A page of actors or tenants, the costliest first. The cursor is an offset."""
    start, size = int(query.cursor or 0), query.size(reading.runtime.settings.limits)
    page = _ranked(reading, kind, query).offset(start).limit(size + 1)
    found = reading.connection.execute(page).mappings().all()
    return {
        "items": [_view(reading, kind, row) for row in found[:size]],
        "nextCursor": str(start + size) if len(found) > size else None,
    }


def _ranked(reading: Reading, kind: str, span: DateRange) -> sa.Select[Any]:
    spend = sa.union_all(_counted(reading, kind, span), _uncounted(reading, kind, span)).subquery()
    sums = {
        name: sa.func.coalesce(sa.func.sum(spend.c[name]), 0).label(name) for name in SPEND.measures
    }
    spender = spend.c.within, spend.c.name
    order: list[sa.ColumnElement[Any]] = [sums["cost"], sums["tokens"], *spender]
    if reading.connection.dialect.name == "postgresql":
        # Break ties by code point, as the other databases do, whatever the locale.
        order[2:] = (column.collate("C") for column in spender)
    return sa.select(*spender, *sums.values()).group_by(*spender).order_by(*map(sa.desc, order))


def _counted(reading: Reading, kind: str, span: DateRange) -> sa.Select[Any]:
    column = spenders.c
    return sa.select(column.within, column.name, *(column[name] for name in SPEND.measures)).where(
        column.kind == kind,
        column.period.in_(totals.fewest_periods(span)),
        reading.within(column.within),
    )


def _uncounted(reading: Reading, kind: str, span: DateRange) -> sa.Select[Any]:
    """The same columns, from the ledger rows that no sweep has added to the totals yet."""
    column = ledger.c
    name = column.owner if kind == "actor" else sa.literal("")
    query = sa.select(column.tenant, name, *SPEND.measures.values())
    query = query.where(uncounted(ledger), reading.within(column.tenant))
    if span.since is not None:
        query = query.where(column.created_at >= span.since)
    if span.until is not None:
        query = query.where(column.created_at < span.until)
    return query.group_by(column.tenant, column.owner)


def _view(reading: Reading, kind: str, row: sa.RowMapping) -> SpendView:
    sums = Counter({name: int(row[name]) for name in SPEND.measures})
    view: SpendView = {"tenant": row["within"] or None, **totals.spend_view(sums)}
    if kind == "actor":
        view["actor"] = row["name"] or None
        reading.labelled(view, "actor")
    return view
