"""Adds the table that keeps a user's rows theirs when their login changes."""

import sqlalchemy as sa
from alembic.operations import Operations

from flask_agora.store.tables.base import JsonText, LongText, Name

revision = "0004"
down_revision = "0003"


def upgrade(op: Operations) -> None:
    """It makes only what is missing, since MySQL cannot roll back an attempt that was cut off."""
    logins = sa.Table(
        "agora_logins",
        sa.MetaData(),
        sa.Column("tenant", Name, primary_key=True),
        sa.Column("owner", Name, primary_key=True),
        sa.Column("model", Name, nullable=False),
        sa.Column("user_id", Name, nullable=False),
        sa.Column("login", LongText, nullable=False),
        sa.Column("traits", JsonText, nullable=False),
        sa.Index("agora_logins_user", "tenant", "user_id"),
        mysql_charset="utf8mb4",
        mariadb_charset="utf8mb4",
    )
    logins.create(op.get_bind(), checkfirst=True)
    for index in logins.indexes:
        index.create(op.get_bind(), checkfirst=True)
    # Only the app can say whose the stored logins are, so this asks the sweeper to find out.
    op.execute("DELETE FROM agora_counters WHERE name = 'unlinked_logins'")
    op.execute(
        "INSERT INTO agora_counters (name, value)"
        " SELECT 'unlinked_logins', 1 FROM agora_threads LIMIT 1"
    )
