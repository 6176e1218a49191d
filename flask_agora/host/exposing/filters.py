"""The ``where`` and ``order`` of a search: their types, and their SQL."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import pydantic
import sqlalchemy as sa
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12.

from flask_agora.host.exposing.fields import Field
from flask_agora.host.exposing.operands import Operand, operand_of

_MAX_CHOICES = 100
_SQL: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": lambda column, value: sa.or_(column != value, column.is_(None)),
    "in": lambda column, values: column.in_(values),
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "contains": lambda column, text: column.icontains(text, autoescape=True),
    "is_null": lambda column, wanted: column.is_(None) if wanted else column.is_not(None),
}


class Filters:
    """Covers those of the fields that SQL can compare."""

    def __init__(self, fields: Iterable[Field]) -> None:
        operands = {field: operand for field in fields if (operand := operand_of(field))}
        self._fields = {field.name: field for field in operands}
        self._types = {
            field.name: _filter_type(operand, nullable=field.nullable)
            for field, operand in operands.items()
        }

    def __bool__(self) -> bool:
        return bool(self._fields)

    @property
    def where_type(self) -> Any:
        return _optional_keys("Where", self._types)

    @property
    def order_type(self) -> Any:
        choices: Any = Literal
        key = choices[tuple(sign + name for name in self._fields for sign in ("", "-"))]
        return Annotated[list[key], pydantic.Field(max_length=len(self._fields))]  # type: ignore[valid-type]

    def conditions(self, where: Mapping[str, Mapping[str, Any]]) -> Iterator[Any]:
        for name, comparisons in where.items():
            column = _comparable(self._fields[name])
            for word, value in comparisons.items():
                yield _SQL[word](column, value)

    def ordering(self, order: Iterable[str]) -> Iterator[Any]:
        for key in order:
            field = self._fields[key.removeprefix("-")]
            column = _comparable(field)
            if field.nullable:
                # Nulls last. MySQL has no NULLS LAST.
                yield column.is_(None)
            yield column.desc() if key.startswith("-") else column.asc()


def _comparable(field: Field) -> sa.ColumnElement[Any]:
    assert field.column is not None
    if isinstance(field.sql_type, sa.Integer):
        # PostgreSQL casts a value to the column's type, and fails if the value is too large.
        return sa.type_coerce(field.column, sa.BigInteger)
    return field.column


@functools.cache
def _filter_type(operand: Operand, *, nullable: bool) -> Any:
    """Cached, so that fields of one type share one definition in the schema."""
    keys = dict.fromkeys(operand.operators, operand.annotation)
    if "in" in keys:
        keys["in"] = Annotated[list[operand.annotation], pydantic.Field(max_length=_MAX_CHOICES)]  # type: ignore[name-defined]
    if nullable:
        keys["is_null"] = bool
    made = _optional_keys(f"{'Nullable' if nullable else ''}{operand.name}Filter", keys)
    made.__doc__ = operand.note
    return made


def _optional_keys(name: str, keys: Mapping[str, Any]) -> Any:
    make: Any = TypedDict
    return make(name, dict(keys), total=False)
