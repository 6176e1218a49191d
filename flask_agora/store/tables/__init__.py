"""Importing this package puts every table on `metadata`."""

from flask_agora.store.tables import console, context, core, governance, knowledge, money
from flask_agora.store.tables.base import metadata

__all__ = ["console", "context", "core", "governance", "knowledge", "metadata", "money"]
