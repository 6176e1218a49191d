"""The geometry of charts, in percent. Templates draw it as SVG, which needs no inline style."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

from flask_agora.console.queries import month_of
from flask_agora.console.traces import TraceSpan

_MOST_DAYS = 92
_LONGEST_WAIT = 0.15
"""The longest that a wait is drawn, as a share of the working time."""


class Column(NamedTuple):
    first: date
    last: date
    values: list[float]
    """Stacked, from the bottom."""


class ColumnChart(NamedTuple):
    columns: list[Column]
    top: float
    """A round number that no column passes."""


def chart(days: Sequence[Mapping[str, Any]], first: date, last: date, *series: str) -> ColumnChart:
    """A column for each day, or for each month if the days are too many."""
    by_month = (last - first).days >= _MOST_DAYS
    columns: dict[date, Column] = {}
    while first <= last:
        end = min(month_of(first)[1], last) if by_month else first
        columns[first.replace(day=1) if by_month else first] = Column(first, end, [0] * len(series))
        first = end + timedelta(1)
    for each in days:
        day = date.fromisoformat(each["day"])
        column = columns[day.replace(day=1) if by_month else day]
        for index, name in enumerate(series):
            column.values[index] += each[name] or 0
    return ColumnChart([*columns.values()], _round_up(max(sum(c.values) for c in columns.values())))


def _round_up(value: float) -> float:
    if value <= 0:
        return 2
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= value)


class Bar(NamedTuple):
    span: TraceSpan
    depth: int
    left: float
    width: float
    milliseconds: float


def waterfall(root: TraceSpan) -> list[Bar]:
    """Waits are shortened, or an hour's wait for approval would leave nothing else to see."""
    now, spans = time.time(), list(root.walk())
    changes: Counter[float] = Counter()
    for _, span in spans:
        working = span.kind in ("model", "call") and span.end is not None
        changes[span.start] += working
        changes[span.end or now] -= working
    stretches, busy = [], 0
    for start, end in pairwise(sorted(changes)):
        busy += changes[start]
        stretches.append((end, end - start, busy > 0))
    longest = _LONGEST_WAIT * sum(length for _, length, working in stretches if working) or 1
    places, total = {min(changes): 0.0}, 0.0
    for end, length, working in stretches:
        places[end] = total = total + (length if working else min(length, longest))
    bars = []
    for depth, span in spans:
        end = span.end or now
        left, right = (99.5 * places[moment] / (total or 1) for moment in (span.start, end))
        bars.append(Bar(span, depth, left, max(right - left, 0.5), (end - span.start) * 1000))
    return bars
