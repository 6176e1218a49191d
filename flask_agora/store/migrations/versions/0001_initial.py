"""The first tables."""

from alembic.operations import Operations

from flask_agora.store.tables import metadata

revision = "0001"
down_revision = None


def upgrade(op: Operations) -> None:
    metadata.create_all(op.get_bind())
