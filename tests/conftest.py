import pytest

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


@pytest.fixture
def make_host(request, model, tmp_path):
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
