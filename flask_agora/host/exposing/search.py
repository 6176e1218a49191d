"""The search of one mapped class, as a tool's function."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import pydantic
import sqlalchemy as sa
from flask import current_app
from sqlalchemy import orm

from flask_agora.host.exposing.fields import fields_of, mapper_of
from flask_agora.host.exposing.filters import Filters
from flask_agora.host.exposing.scopes import RowScope
from flask_agora.host.functions import Function
from flask_agora.messages import Json

_Limit = Annotated[int, pydantic.Field(ge=0, le=100)]
_Page = Annotated[int, pydantic.Field(ge=1, le=1_000_000)]


class Search:
    def __init__(self, mapped: type, fields: Iterable[str], scope: Function) -> None:
        self._mapped, self._mapper = mapped, mapper_of(mapped)
        listed = fields_of(self._mapper, fields)
        self.field_names = tuple(field.name for field in listed)
        self._filters = Filters(listed)
        self._scope = RowScope(scope, self._mapper)

    @property
    def default_name(self) -> str:
        return str(getattr(self._mapper.local_table, "name", self._mapped.__name__))

    def description(self, name: str) -> str:
        return f"Search and count {name}. Each row has: {', '.join(self.field_names)}."

    def function(self) -> Function:
        """A function whose signature has the types of this class's fields."""

        def search(
            where: Any = None, order: Any = None, limit: _Limit = 20, page: _Page = 1
        ) -> Json:
            """Search.

            Args:
                where: Filters, all of which must hold. `contains` is literal and ignores case.
                order: Fields to sort by. A leading "-" means descending.
                limit: Rows on a page. 0 returns only the count of all matches.
            """
            return self._run(where or {}, order or (), limit, page)

        if not self._filters:
            return functools.partial(search, where=None, order=None)
        search.__annotations__["where"] = self._filters.where_type | None
        search.__annotations__["order"] = self._filters.order_type | None
        return search

    def _run(self, where: Mapping[str, Any], order: Sequence[str], limit: int, page: int) -> Json:
        conditions = [self._scope.condition(), *self._filters.conditions(where)]
        session = current_app.extensions["sqlalchemy"].session
        count = session.scalar(
            sa.select(sa.func.count()).select_from(self._mapped).where(*conditions)
        )
        query: sa.Select[Any] = (
            sa.select(self._mapped)
            .options(*self._loading())
            .where(*conditions)
            # The primary key breaks ties, so that pages neither repeat nor skip a row.
            .order_by(*self._filters.ordering(order), *self._mapper.primary_key)
            .limit(limit)
            .offset((page - 1) * limit)
        )
        rows = [
            {name: getattr(record, name) for name in self.field_names}
            for record in session.scalars(query)
        ]
        return {"count": count, "page": page, "more": page * limit < count, "rows": rows}

    def _loading(self) -> list[Any]:
        """Load the listed columns with the row, even deferred ones, and no relationship."""
        columns = [name for name in self.field_names if name in self._mapper.column_attrs]
        return [orm.lazyload("*"), *(orm.undefer(getattr(self._mapped, name)) for name in columns)]
