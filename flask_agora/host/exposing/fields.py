"""The listed attributes of a mapped class, and the type that each has in SQL."""

import difflib
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.associationproxy import AssociationProxy
from sqlalchemy.ext.hybrid import hybrid_property

from flask_agora.values.errors import ConfigurationError

_COMPUTED = (property, cached_property, hybrid_property, AssociationProxy)


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    column: sa.ColumnElement[Any] | None
    """``None`` for an attribute that has no SQL over the class's own tables."""

    @property
    def nullable(self) -> bool:
        return bool(getattr(self.column, "nullable", True))

    @property
    def sql_type(self) -> sa.types.TypeEngine[Any]:
        return sa.types.NullType() if self.column is None else self.column.type

    @property
    def stored_type(self) -> sa.types.TypeEngine[Any]:
        """The SQL type under any ``TypeDecorator``."""
        stored = self.sql_type
        while isinstance(stored, sa.TypeDecorator):
            stored = stored.impl_instance
        return stored

    @property
    def python_type(self) -> type | None:
        return _python_type(self.sql_type) or _python_type(self.stored_type)


def mapper_of(mapped: Any) -> orm.Mapper[Any]:
    mapper = sa.inspect(mapped, raiseerr=False) if isinstance(mapped, type) else None
    if not isinstance(mapper, orm.Mapper):
        raise ConfigurationError(
            f"expose takes a class that SQLAlchemy maps to a table, not {mapped!r}."
        )
    return mapper


def fields_of(mapper: orm.Mapper[Any], names: Iterable[str]) -> list[Field]:
    """Does not configure the mapper, whose relationships may name classes not yet defined."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    if not (listed and all(isinstance(name, str) for name in listed)):
        raise ConfigurationError(
            f"fields= must list the attributes of {mapper.class_.__name__} that may be shown, "
            'by name, such as ["id", "status"].'
        )
    # Sort a set, so that the tool's schema is the same in every process.
    listed = sorted(listed) if isinstance(names, set | frozenset) else listed
    return [_field(mapper, name) for name in dict.fromkeys(listed)]


def needs_join(mapper: orm.Mapper[Any], column: sa.ColumnElement[Any]) -> bool:
    """Whether it uses another table, which without a join makes a Cartesian product."""
    own = {*mapper.tables, mapper.persist_selectable}
    return not own.issuperset(sa.select(column).columns_clause_froms)


def _field(mapper: orm.Mapper[Any], name: str) -> Field:
    label = f"{mapper.class_.__name__}.{name}"
    declared = inspect.getattr_static(mapper.class_, name, None)
    if not isinstance(declared, (orm.QueryableAttribute, *_COMPUTED)):
        nearest = difflib.get_close_matches(name, mapper.all_orm_descriptors.keys(), n=1)
        raise ConfigurationError(
            f"{label} is not a column or a property. List attribute names in fields=."
            + "".join(f" Did you mean {each!r}?" for each in nearest)
        )
    if mapper.has_property(name) and isinstance(mapper.get_property(name), orm.Relationship):
        raise ConfigurationError(
            f"{label} is a relationship. List its foreign key, or a property that returns what "
            "may be shown."
        )
    field = Field(name, _column(mapper, name))
    if _python_type(field.sql_type) is bytes:
        raise ConfigurationError(f"{label} is binary, which a model cannot read. Leave it out.")
    return field


def _column(mapper: orm.Mapper[Any], name: str) -> sa.ColumnElement[Any] | None:
    try:
        column = getattr(mapper.class_, name).expression
    except (AttributeError, TypeError, NotImplementedError):
        # A plain property, or a hybrid whose body works only on an instance.
        return None
    return (
        column if isinstance(column, sa.ColumnElement) and not needs_join(mapper, column) else None
    )


def _python_type(sql_type: sa.types.TypeEngine[Any]) -> type | None:
    # For an unknown type, SQLAlchemy 2.0 raises and 2.1 returns object.
    try:
        return None if sql_type.python_type is object else sql_type.python_type
    except NotImplementedError:
        return None
