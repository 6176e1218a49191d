import contextlib
import sqlite3
import threading

import pytest
import sqlalchemy as sa

from flask_agora.store import migrate
from flask_agora.store.database import Store
from tests.support.host import Host
from tests.support.model_server import ModelServer

pytest_plugins = ["tests.support.services", "tests.support.peers"]


@pytest.fixture(autouse=True)
def _push_request_context():
    """pytest-flask's own would share Flask-Login's user between all clients of a test."""


@pytest.fixture(scope="session")
def _model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(_model_server, monkeypatch):
    """The strict Messages API that hosts talk to. The test fails if it refused anything."""
    _model_server.script(lambda request: "Hello.")
    for name, value in _model_server.env.items():
        monkeypatch.setenv(name, value)
    yield _model_server
    assert not _model_server.refused


@pytest.fixture(scope="session")
def _migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "agora.db"
    store = Store(sa.URL.create("sqlite", database=str(path)))
    migrate.upgrade(store)
    store.engine.dispose()
    return path


@pytest.fixture
def _copied_schema(request, _migrated_sqlite, monkeypatch):
    """Outside tests/store, an empty SQLite store is copied: migrating takes longer than a test."""
    upgrade = migrate.upgrade
    # Or an app that also found the store empty would copy over what the first has written.
    lock = threading.Lock()

    def copy_or_upgrade(store):
        with lock, store.read() as connection:
            if store.dialect == "sqlite" and not sa.inspect(connection).get_table_names():
                with contextlib.closing(sqlite3.connect(_migrated_sqlite)) as template:
                    return template.backup(connection.connection.driver_connection)
        return upgrade(store)

    if request.path.parent.name != "store":
        monkeypatch.setattr(migrate, "upgrade", copy_or_upgrade)


@pytest.fixture
def make_host(request, model, tmp_path, _copied_schema):
    """`make_host(**config)`. Hosts of one test share a database, like processes of one app."""
    # A database is asked for first, so that it is dropped only after its hosts have closed.
    if "database_url" in request.fixturenames:
        request.getfixturevalue("database_url")
    hosts = []

    def make(**config):
        hosts.append(Host(tmp_path, **config))
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()


@pytest.fixture
def host(make_host):
    """Eager: runs and jobs have finished when a request returns."""
    return make_host()


@pytest.fixture
def live(make_host):
    """Not eager: runs go on in the background, with short leases and heartbeats."""
    return make_host(**Host.LIVE)
