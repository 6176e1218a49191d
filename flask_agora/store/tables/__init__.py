"""Importing this package puts every table on `metadata`."""

from flask_agora.store.tables import context, core, governance, knowledge, money
from flask_agora.store.tables.base import metadata

__all__ = ["context", "core", "governance", "knowledge", "metadata", "money"]
