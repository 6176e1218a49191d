"""Where the tables live."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

import sqlalchemy as sa
from flask import Flask

from flask_agora.values.errors import ConfigurationError

FILE_NAME = "agora.db"
_DRIVERS = {
    "postgres": ("postgres", "postgresql+psycopg"),
    "postgresql": ("postgres", "postgresql+psycopg"),
    "mysql": ("mysql", "mysql+pymysql"),
    "mariadb": ("mysql", "mysql+pymysql"),
}
"""For each way to name a server: our extra, and the scheme of the driver that it brings."""


def find_database(app: Flask, configured: str | None) -> sa.URL | sa.Engine:
    """The configured database, else the host's server, else a SQLite file of our own."""
    if configured:
        url = _parse(configured)
        if url.get_backend_name() != "sqlite":
            _require_driver(url)
            return url
        path = _sqlite_path(url)
        return _file(Path(app.instance_path, path) if path else _temporary(app))
    engine = _host_engine(app)
    if engine is None:
        return _file(Path(app.instance_path, FILE_NAME))
    if engine.dialect.name != "sqlite":
        return engine
    path = _sqlite_path(engine.url)
    if path and path.name == FILE_NAME:
        return _file(path.with_name(f"flask-{FILE_NAME}"))
    return _file(path.with_name(FILE_NAME) if path else _temporary(app))


def _parse(configured: str) -> sa.URL:
    try:
        return sa.make_url(configured)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(
            "AGORA_DATABASE_URL is not a database URL such as postgresql+psycopg://host/name."
        ) from None


def _require_driver(url: sa.URL) -> None:
    if url.get_backend_name() not in _DRIVERS:
        return
    try:
        url.get_dialect().import_dbapi()
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        extra, scheme = _DRIVERS[url.get_backend_name()]
        raise ConfigurationError(
            f"There is no driver for the {url.drivername}:// of AGORA_DATABASE_URL. "
            f"Start it with {scheme}://, and pip install 'flask-agora[{extra}]'."
        ) from error


def _host_engine(app: Flask) -> sa.Engine | None:
    extension = app.extensions.get("sqlalchemy")
    if extension is None:
        return None
    with app.app_context():
        engine: sa.Engine | None = extension.engines.get(None)
    return engine


def _sqlite_path(url: sa.URL) -> Path | None:
    name = (url.database or "").removeprefix("file:")
    in_memory = name in ("", ":memory:") or url.query.get("mode") == "memory"
    return None if in_memory else Path(name)


def _file(path: Path) -> sa.URL:
    path.parent.mkdir(parents=True, exist_ok=True)
    return sa.URL.create("sqlite", database=str(path))


def _temporary(app: Flask) -> Path:
    folder = tempfile.mkdtemp(prefix="agora-")
    weakref.finalize(app, _remove, folder, os.getpid())
    return Path(folder, FILE_NAME)


def _remove(folder: str, creator: int) -> None:
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
