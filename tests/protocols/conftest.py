import contextlib

import pytest

from tests.protocols.peers import Peers, serving


@pytest.fixture(scope="session")
def peers():
    with Peers() as peers:
        yield peers


@pytest.fixture
def serve():
    """`serve(host)` gives the address of its prefix, on a real socket."""
    with contextlib.ExitStack() as stack:
        yield lambda host: stack.enter_context(serving(host.app)) + "/agent"
