"""Ranks actors or tenants by their spend over any days, exactly, without reading them all.

An index ranks them within one period. Over several, the leaders of the busiest set a bar, which is
shared out among the periods. Whoever stays under the share in each cannot reach the bar in all, so
only the others are added up.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from flask_agora.console import totals
from flask_agora.console.queries import Ranking, Span
from flask_agora.console.reading import Reading
from flask_agora.console.shapes import SpendView
from flask_agora.console.totals import Groups
from flask_agora.features.rollups.tables import spenders
from flask_agora.features.rollups.totals import MEASURES, SPEND, in_month, in_week, uncounted
from flask_agora.store.tables.budgets import ledger
from flask_agora.values.actors import ALL_TENANTS
from flask_agora.values.shapes import Page

# In days. Long periods take in more from outside the span, but chance counts for less in them.
_SEARCH_BY_DAY, _SIEVE_BY_DAY, _BY_WEEK = 3, 16, 120

_s = spenders.c
_own = spenders.alias("own")
_MEASURES = [_own.c[name] for name in MEASURES]


class Plan(NamedTuple):
    periods: list[int]
    """They add up to the span, in the order of time."""
    cover: Counter[int]
    """Periods that take in the span, each with a weight. Rivals are looked for in these."""
    sieve: list[int]
    """Periods of one length that take in the span, and so are read in one stretch."""


def top_spenders(reading: Reading, kind: str, query: Ranking) -> Page[SpendView]:
    """A page of actors or tenants, the dearest first. The cursor is how many came before."""
    start = int(query.cursor or 0)
    end = start + query.size(reading.runtime.settings.limits)
    if kind == "tenant" and reading.tenant is not ALL_TENANTS:
        own = totals.grouped(reading, SPEND, "model", totals.fewest_periods(query), "within")
        contenders = {(tenant, ""): sums for tenant, sums in own.items()}
    else:
        contenders = Search(reading, kind, _plan(reading, query)).contenders(end + 1)
    ranked, items = totals.dearest_first(contenders), []
    for (tenant, name), sums in ranked[start:end]:
        view: SpendView = {"tenant": tenant or None, **totals.spend_view(sums)}
        if kind == "actor":
            view["actor"] = name or None
            reading.labelled(view, "actor")
        items.append(view)
    return {"items": items, "nextCursor": str(end) if len(ranked) > end else None}


def _plan(reading: Reading, span: Span) -> Plan:
    """Days without spend are left out, which may let a whole week or month stand for the rest."""
    if len(whole := totals.fewest_periods(span)) == 1:
        return Plan([*whole], Counter(), [])
    asked = totals.days_of(span)
    their_months = range(in_month(asked[0]) * 100, in_month(asked[-1]) * 100 + 32)
    used = totals.grouped(reading, SPEND, "model", their_months, "period")
    days = [day for day in used if day in asked]
    split = {of(day) for day in used if day not in asked for of in (in_month, in_week)}
    longest = (
        next(p for p in (in_month(day), in_week(day), day) if p not in split) for day in days
    )
    widen = _widening(len(days), _SEARCH_BY_DAY)
    cover = Counter(map(widen, days))
    for day, sums in used.items():
        if widen(day) in cover:
            cover[widen(day)] += sums["tokens"]
    return Plan([*dict.fromkeys(longest)], cover, [*map(_widening(len(days), _SIEVE_BY_DAY), days)])


def _widening(days: int, most_by_day: int) -> Callable[[int], int]:
    if days <= most_by_day:
        return lambda day: day
    return in_week if days <= _BY_WEEK else in_month


class Search:
    def __init__(self, reading: Reading, kind: str, plan: Plan) -> None:
        self._reading, self._kind, self._plan = reading, kind, plan
        self._names = sa.select(_s.within, _s.name).where(
            _s.kind == kind, reading.within(_s.within)
        )
        self._tail: Groups = defaultdict(Counter)
        for key, sums in reading.tail(SPEND).items():
            if key.kind == kind and key.period in plan.periods:
                self._tail[key.within, key.name].update(sums)

    def contenders(self, most: int) -> Groups:
        """The true totals of the ``most`` dearest, among some others."""
        periods, cover, _ = self._plan
        # A correction may take one of the top out of it.
        most += sum(sums["cost"] < 0 for sums in self._tail.values())
        if len(periods) <= 1:
            return self._leaders(periods[0], most) if periods else self._tail
        # Some lead there by chance, and alone would set the bar too low.
        leaders = self._leaders(max(cover, key=cover.__getitem__), 2 * most)
        marks = sorted(((sums["cost"], sums["tokens"]) for sums in leaders.values()), reverse=True)
        rivals = self._sums(self._rivals(marks[most - 1] if len(marks) >= most else (0, 0)))
        best = self._top(rivals, most, rivals.selected_columns)
        return totals.fetch(self._reading, best) | leaders

    def _leaders(self, period: int, most: int) -> Groups:
        """The top of one period, and all whom the uncounted rows may lift or drop."""
        top = self._top(self._names.where(_s.period == period), most, _s).subquery().select()
        name = ledger.c.owner if self._kind == "actor" else sa.literal("")
        recent = sa.select(ledger.c.tenant, name)
        recent = recent.where(uncounted(ledger), self._reading.within(ledger.c.tenant))
        groups = totals.fetch(self._reading, self._sums(sa.union(top, recent).cte()))
        for spender, sums in self._tail.items():
            groups[spender].update(sums)
        return groups

    def _rivals(self, bar: tuple[int, int]) -> sa.CTE:
        """All whose cost, and then tokens, may reach the bar."""
        (_, cover, sieve), searches = self._plan, []
        for period, weight in cover.items():
            cost, tokens = (mark * weight // cover.total() for mark in bar)
            reach = _s.cost >= cost, (_s.cost > cost) | (_s.tokens >= tokens)
            searches.append(self._names.where(_s.period == period, *reach))
        found = sa.union(*searches).subquery()
        reaches = sa.select(sa.tuple_(sa.func.sum(_own.c.cost), sa.func.sum(_own.c.tokens)) >= bar)
        reaches = reaches.where(self._rows_of(found, sieve))
        return found.select().where(reaches.scalar_subquery()).distinct().cte()

    def _sums(self, chosen: sa.CTE) -> sa.Select[Any]:
        """A join for each stretch of days, weeks or months leaves a database no slow way.

        Given IN, PostgreSQL reads a spender's whole history. Given an inner join, SQLite may
        start from the larger side.
        """
        select, joins = sa.select(chosen, *_MEASURES), []
        for _, stretch in groupby(self._plan.periods, lambda period: len(str(period))):
            joins.append(select.outerjoin_from(chosen, _own, self._rows_of(chosen, [*stretch])))
        rows = sa.union_all(*joins).subquery().c
        sums = (sa.func.sum(rows[name]).label(name) for name in MEASURES)
        query = sa.select(rows.within, rows.name, *sums).group_by(rows.within, rows.name)
        return query.having(sa.func.count(rows.cost) > 0)

    def _rows_of(self, chosen: sa.FromClause, stretch: list[int]) -> sa.ColumnElement[bool]:
        same_name = (_own.c.within == chosen.c.within) & (_own.c.name == chosen.c.name)
        during = _own.c.period.between(stretch[0], stretch[-1])
        return (_own.c.kind == self._kind) & same_name & during

    def _top(self, query: sa.Select[Any], most: int, columns: Any) -> sa.Select[Any]:
        ties = [columns.within, columns.name]
        if self._reading.runtime.store.dialect == "postgresql":
            # As Python sorts them, or one of a tie could be on two pages and another on none.
            ties = [name.collate("C") for name in ties]
        order = (column.desc() for column in (columns.cost, columns.tokens, *ties))
        return query.order_by(*order).limit(most)
