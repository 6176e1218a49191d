"""What a field of each type may be compared with, and by which operators."""

import enum
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pydantic
import sqlalchemy as sa
from pydantic import AfterValidator, NaiveDatetime

from flask_agora.host.exposing.fields import Field

_EQUALITY = ("eq", "ne", "in")
_RANGE = (*_EQUALITY, "lt", "lte", "gt", "gte")
_MAX_TEXT = 1000
_MAX_EXPONENT = 64


class Operand(NamedTuple):
    name: str
    """Names the filter in the tool's schema."""
    annotation: Any
    operators: tuple[str, ...]
    note: str = ""
    """For the model."""


def _fits_bigint(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("the number is out of range")
    return value


def _fits_numeric(value: Decimal) -> Decimal:
    if abs(value.adjusted()) > _MAX_EXPONENT:
        raise ValueError("the number is out of range")
    return value


def _in_utc(value: datetime) -> datetime:
    """SQLite and MySQL drop the offset without converting the time."""
    try:
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


_BY_TYPE: dict[type | None, Operand] = {
    bool: Operand("Boolean", bool, ("eq", "ne")),
    int: Operand("Integer", Annotated[int, AfterValidator(_fits_bigint)], _RANGE),
    float: Operand("Float", float, _RANGE),
    Decimal: Operand("Decimal", Annotated[Decimal, AfterValidator(_fits_numeric)], _RANGE),
    str: Operand(
        "Text", Annotated[str, pydantic.Field(max_length=_MAX_TEXT)], (*_EQUALITY, "contains")
    ),
    UUID: Operand("Uuid", UUID, _EQUALITY),
    date: Operand("Date", date, _RANGE),
    time: Operand("Time", time, _RANGE),
    datetime: Operand("LocalTime", NaiveDatetime, _RANGE, "Give times with no offset and no Z."),
}
_INSTANT = Operand(
    "Instant", Annotated[datetime, AfterValidator(_in_utc)], _RANGE, "UTC, unless it has an offset."
)
_UUID_AS_TEXT = Operand(
    "UuidText",
    Annotated[str, AfterValidator(lambda text: str(UUID(text)))],
    _EQUALITY,
    "A UUID.",
)


def operand_of(field: Field) -> Operand | None:
    """``None`` for a field that can be shown but not compared, such as JSON."""
    kind, stored = field.python_type, field.stored_type
    if kind and issubclass(kind, enum.Enum):
        return Operand(kind.__name__, kind, _EQUALITY)
    if isinstance(stored, sa.Enum):
        choices: Any = Literal
        return Operand(field.name.title(), choices[tuple(stored.enums)], _EQUALITY)
    if isinstance(stored, sa.Uuid) and kind is str:
        return _UUID_AS_TEXT
    # A TypeDecorator on DateTime usually exists to store aware times as UTC.
    if kind is datetime and (getattr(stored, "timezone", False) or stored is not field.sql_type):
        return _INSTANT
    return _BY_TYPE.get(kind)
