"""Adds an approval's revision and its arguments as given, and the receipts of atomic actions."""

import sqlalchemy as sa
from alembic.operations import Operations

from flask_agora.store.tables.base import Id, JsonText, Timestamp

revision = "0002"
down_revision = "0001"

_UNFINISHED = "('pending', 'approved', 'executing')"


def upgrade(op: Operations) -> None:
    """It makes only what is missing, since MySQL cannot roll back an attempt that was cut off."""
    connection = op.get_bind()
    present = {column["name"] for column in sa.inspect(connection).get_columns("agora_approvals")}
    for column in (
        sa.Column("revision", sa.Integer, nullable=False, server_default="1"),
        sa.Column("given", JsonText),
    ):
        if column.name not in present:
            op.add_column("agora_approvals", column)
    op.execute(
        "UPDATE agora_approvals SET given ="
        " (SELECT arguments FROM agora_calls WHERE agora_calls.id = agora_approvals.id)"
        f" WHERE given IS NULL AND status IN {_UNFINISHED}"
    )
    has_result = sa.text("result_at IS NOT NULL")
    receipts = sa.Table(
        "agora_receipts",
        sa.MetaData(),
        sa.Column("approval_id", Id, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("committed", sa.Boolean, nullable=False),
        sa.Column("result", JsonText),
        sa.Column("result_at", Timestamp),
        sa.Index(
            "agora_receipts_result",
            "result_at",
            sqlite_where=has_result,
            postgresql_where=has_result,
        ),
        mysql_charset="utf8mb4",
        mariadb_charset="utf8mb4",
    )
    receipts.create(connection, checkfirst=True)
    for index in receipts.indexes:
        index.create(connection, checkfirst=True)
