"""Keeps the host's ``flask db migrate`` from proposing to drop our tables."""

import functools
import sys
from typing import Any

from flask_agora.store.migrate import VERSION_TABLE
from flask_agora.store.tables import metadata


def hide_tables() -> None:
    """Does nothing, and imports nothing, in a host that has not loaded Alembic."""
    if "alembic" in sys.modules:
        _register()


@functools.cache
def _register() -> None:
    from alembic.autogenerate import comparators
    from alembic.util import DispatchPriority, PriorityDispatchResult

    ours = {VERSION_TABLE, *metadata.tables}

    @comparators.dispatch_for("schema", priority=DispatchPriority.LAST)
    def leave_ours(context: Any, upgrade_ops: Any, schemas: Any) -> PriorityDispatchResult:
        if context.metadata is not metadata:
            upgrade_ops.ops[:] = [
                op for op in upgrade_ops.ops if getattr(op, "table_name", None) not in ours
            ]
        return PriorityDispatchResult.CONTINUE
