import pytest

from tests.engines.opencode_server import OpenCodeServer
from tests.support.model_server import ModelServer


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def opencode(model):
    with OpenCodeServer(model.url) as server:
        yield server
