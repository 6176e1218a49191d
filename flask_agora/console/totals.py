"""Spend, usage, reliability and tool statistics, from the rollups and their uncounted tail."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from flask_agora.console.queries import FIRST_DAY, LAST_DAY, DateRange, month_of, today
from flask_agora.console.reading import Reading
from flask_agora.console.shapes import (
    Outcomes,
    OutcomesByAgent,
    ReliabilityView,
    SpendByModelView,
    SpendView,
    ToolStatsView,
)
from flask_agora.features.rollups.tables import rollups
from flask_agora.features.rollups.totals import (
    ALL_TIME,
    CALLS,
    EVERY_TENANT,
    MEASURES,
    RUNS,
    SPEND,
    CountedTable,
    Sums,
    in_month,
    period_of,
)
from flask_agora.values.actors import ALL_TENANTS
from flask_agora.values.cost import to_usd

Periods = range | set[int]
Groups = defaultdict[Any, Sums]

_c = rollups.c
_SUMS = [sa.func.sum(_c[name]).label(name) for name in MEASURES]


def days_of(span: DateRange) -> range:
    return range(period_of(span.first or FIRST_DAY), period_of(span.last or LAST_DAY) + 1)


def fewest_periods(span: DateRange) -> set[int]:
    """Whole months where they fit, and days at the edges."""
    if not (span.first or span.last):
        return {ALL_TIME}
    day, last = span.first or FIRST_DAY, span.last or LAST_DAY
    now, periods = today(), set()
    # The days to come have no rows.
    last = min(last, month_of(max(day, now))[1])
    while day <= last:
        end = month_of(day)[1]
        if day.day == 1 and min(end, max(day, now)) <= last:
            periods.add(in_month(period_of(day)))
            day = end
        else:
            periods.add(period_of(day))
        day += timedelta(1)
    return periods


def _in(periods: Periods) -> sa.ColumnElement[bool]:
    if isinstance(periods, range):
        return _c.period.between(periods.start, periods.stop - 1)
    return _c.period.in_(periods)


def _fetch(reading: Reading, query: sa.Select[Any]) -> Groups:
    """The query gives the columns of a key, then `MEASURES`."""
    groups: Groups = defaultdict(Counter)
    for row in reading.connection.execute(query):
        key, sums = row[: -len(MEASURES)], row[-len(MEASURES) :]
        groups[key].update(dict(zip(MEASURES, map(int, sums), strict=True)))
    return groups


def grouped(reading: Reading, source: CountedTable, kind: str, periods: Periods, by: str) -> Groups:
    """Totals by a part of their key. Each also has its number of rows under each status."""
    within = EVERY_TENANT if reading.tenant is ALL_TENANTS else reading.tenant
    query = sa.select(_c[by], _c.status, *_SUMS).group_by(_c[by], _c.status)
    found = _fetch(reading, query.where(_c.kind == kind, _c.within == within, _in(periods)))
    for key, sums in reading.tail(source).items():
        if (key.kind, key.within) == (kind, within) and key.period in periods:
            found[getattr(key, by), key.status].update(sums)
    groups: Groups = defaultdict(Counter)
    for (value, status), sums in sorted(found.items()):
        groups[value].update({**sums, status: sums["number"]})
    return groups


def _total(groups: Iterable[Sums]) -> Sums:
    total: Sums = Counter()
    for sums in groups:
        total.update(sums)
    return total


def _iso_day(period: int) -> str:
    return f"{period // 10_000}-{period // 100 % 100:02}-{period % 100:02}"


def spend_view(sums: Sums) -> SpendView:
    unknown = sums["unpriced"] and not sums["cost"]
    return {
        "requests": sums["number"],
        "inputTokens": sums["input_tokens"],
        "outputTokens": sums["output_tokens"],
        "cacheReadTokens": sums["cache_read_tokens"],
        "cacheWriteTokens": sums["cache_write_tokens"],
        "totalTokens": sums["tokens"],
        "costUsd": None if unknown else float(to_usd(sums["cost"])),
        "unpricedRequests": sums["unpriced"],
    }


def _dearest_first(groups: dict[Any, Sums]) -> list[tuple[Any, Sums]]:
    def rank(group: tuple[Any, Sums]) -> tuple[int, int, Any]:
        key, sums = group
        return sums["cost"], sums["tokens"], key

    return sorted(groups.items(), key=rank, reverse=True)


def spend_by_model(reading: Reading, span: DateRange) -> SpendByModelView:
    groups = grouped(reading, SPEND, "model", fewest_periods(span), "name")
    items: list[SpendView] = [
        {"modelId": model, **spend_view(sums), "failedRequests": sums["failed"] + sums["lost"]}
        for model, sums in _dearest_first(groups)
    ]
    return {"items": items, "nextCursor": None, "total": spend_view(_total(groups.values()))}


def usage_trend(reading: Reading, span: DateRange) -> list[SpendView]:
    groups = grouped(reading, SPEND, "model", days_of(span), "period")
    return [{"day": _iso_day(day), **spend_view(sums)} for day, sums in groups.items()]


def _mean_ms(sums: Sums) -> int | None:
    return round(sums["milliseconds"] / sums["timed"]) if sums["timed"] else None


def _outcomes_view(sums: Sums) -> Outcomes:
    ended = sums["completed"] + sums["failed"] + sums["cancelled"]
    return {
        "runs": sums["number"],
        "active": sums["number"] - ended,
        "completed": sums["completed"],
        "failed": sums["failed"],
        "cancelled": sums["cancelled"],
        "successRate": sums["completed"] / ended if ended else None,
        "failureRate": sums["failed"] / ended if ended else None,
        "avgDurationMs": _mean_ms(sums),
    }


def _busiest_first(groups: Groups) -> list[tuple[Any, Sums]]:
    return sorted(groups.items(), key=lambda group: -group[1]["number"])


def run_outcomes(reading: Reading, span: DateRange) -> OutcomesByAgent:
    agents = grouped(reading, RUNS, "agent", fewest_periods(span), "name")
    by_agent = [{"agent": name, **_outcomes_view(sums)} for name, sums in _busiest_first(agents)]
    return {**_outcomes_view(_total(agents.values())), "byAgent": by_agent}


def reliability(reading: Reading, span: DateRange) -> ReliabilityView:
    errors = grouped(reading, RUNS, "error", fewest_periods(span), "name")
    days = grouped(reading, RUNS, "agent", days_of(span), "period")
    return {
        **run_outcomes(reading, span),
        "errors": [{"code": code, "runs": sums["number"]} for code, sums in _busiest_first(errors)],
        "trend": [{"day": _iso_day(day), **_outcomes_view(sums)} for day, sums in days.items()],
    }


def tool_view(name: str, sums: Sums) -> ToolStatsView:
    return {
        "toolName": name,
        "calls": sums["number"],
        "succeeded": sums["succeeded"],
        "failed": sums["failed"],
        "denied": sums["denied"],
        "rejected": sums["rejected"],
        "unknown": sums["unknown"],
        "avgDurationMs": _mean_ms(sums),
    }


def tool_stats(reading: Reading, span: DateRange) -> list[ToolStatsView]:
    groups = grouped(reading, CALLS, "tool", fewest_periods(span), "name")
    return [tool_view(name, sums) for name, sums in _busiest_first(groups)]
