import threading

import pytest
from werkzeug.serving import make_server

from flask_agora.engines.opencode import OpenCode
from tests.engines.opencode_server import PASSWORD, OpenCodeServer


@pytest.fixture(scope="module")
def opencode(_model_server):
    with OpenCodeServer(_model_server.url) as server:
        yield server


@pytest.fixture
def engine_host(make_host, opencode, tmp_path):
    """Like `make_host`. OpenCode reaches the latest one on a port of its own."""
    opencode.start()
    hosts = []
    server = make_server("127.0.0.1", 0, lambda *request: hosts[-1].app(*request), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def make(own_tools=(), password=PASSWORD, app_path="", **config):
        engine = OpenCode(
            opencode.url,
            password=password,
            app_url=f"http://127.0.0.1:{server.port}{app_path}",
            directory=tmp_path / "engine",
            tools=own_tools,
        )
        hosts.append(make_host(**{"AGORA_ENGINE": engine, "AGORA_MODEL": None} | config))
        return hosts[-1]

    yield make
    server.shutdown()
    server.server_close()
