"""The tool with which a model reads the rest of a result that was cut."""

from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from flask_agora.host.settings import Settings
from flask_agora.host.tools import Tool
from flask_agora.runs.globals import current_run
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values.errors import ToolError


class LongResults:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store, self._size = store, settings.limits.result_chars
        self.tool = Tool(
            function=self.read_result,
            name="read_result",
            essential=True,
            max_result=self._size + 100,
        )

    def read_result(self, id: str, offset: Annotated[int, Field(ge=0, lt=2**31 - 1)] = 0) -> str:
        """Read more of a tool result that was truncated.

        Args:
            id: The id given where the result was cut.
            offset: How many characters to skip.
        """
        column, size = rows.calls.c, self._size
        query = sa.select(sa.func.substr(column.result, offset + 1, size + 1)).where(
            column.id == id, rows.owned(rows.calls.table, current_run.record.scope)
        )
        with self._store.read() as connection:
            page: str | None = connection.scalar(query)
        if page is None:
            raise ToolError("There is no stored result with that id.")
        if len(page) <= size:
            return f"{page}\n[End of the result.]"
        return f"{page[:size]}\n[More follows, from offset {offset + size}.]"
