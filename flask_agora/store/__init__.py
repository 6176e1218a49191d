"""The one store: SQLAlchemy Core on SQLite, PostgreSQL or MySQL."""
