"""Imported tools from the official servers, under gunicorn with gevent and in `rq worker`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.model_server import call
from tests.support.peers import conformance, node_script
from tests.support.processes import is_listening
from tests.support.services import Gunicorn, Process, RqWorker, free_port, wait_until

HERE = Path(__file__).parent

APP = "tests.features.mcp.importing_app:app"
SDK = [sys.executable, str(HERE / "sdk_server.py")]


def descendants(process):
    """Found by session, so that orphans count too."""
    return set(process._family()) - {process.pid}


def test_official_servers_work_in_both_kinds_of_process_and_none_is_left_behind(
    start, model, redis_url, sqlite_url
):
    node, everything = node_script("@modelcontextprotocol/server-everything")
    ports = free_port(), free_port()
    loopback = ["--import", HERE / "loopback.mjs"]
    start(Process([node, *loopback, everything, "streamableHttp"], env={"PORT": ports[0]}))
    start(Process([*SDK, ports[1]]))
    common = {"kind": "annotations", "approver": "finance", "connect_timeout": 60}
    js = common | {"include": ["get-sum", "toggle-simulated-logging"]}
    servers = {
        "js": js | {"command": [node, everything]},
        "js-http": js | {"url": f"http://127.0.0.1:{ports[0]}/mcp"},
        "py": common | {"command": SDK},
        "py-http": common | {"url": f"http://127.0.0.1:{ports[1]}/mcp"},
    }
    config = {
        "AGORA_MCP_SERVERS": servers,
        "AGORA_REDIS_URL": redis_url,
        "AGORA_DATABASE_URL": sqlite_url,
    }
    env = {"CONFIG": json.dumps(config), **model.env}
    web = start(Gunicorn(APP, env=env))
    worker = start(RqWorker(APP, redis_url, env=env))
    wait_until(lambda: all(map(is_listening, ports)), 120)
    customer, finance = (
        web.client(headers={"X-User": name}, timeout=150) for name in ("customer", "finance")
    )

    def add_everywhere(request):
        if request.results:
            return "|".join(request.results)
        tools = ("js__get-sum", "js-http__get-sum", "py__add", "py-http__add")
        return [call(tool, a=int(request.text), b=100) for tool in tools]

    model.script(add_everywhere)
    with ThreadPoolExecutor(8) as pool:
        turns = pool.map(lambda n: customer.post("/agent/chat", json={"message": str(n)}), range(8))
    for n, turn in enumerate(turns):
        sentence = f"The sum of {n} and 100 is {n + 100}."
        assert turn.json()["text"].split("|") == [sentence, sentence, str(n + 100), str(n + 100)]

    # The first leaves a timer running, which keeps that server alive after its input closes.
    actions = [call(f"{name}__toggle-simulated-logging") for name in ("js", "js-http")]
    actions += [call(f"{name}__ship", region="Évora") for name in ("py", "py-http")]
    model.script([actions, "Proposed."])
    approvals = customer.post("/agent/chat", json={"message": "Go"}).json()["approvals"]
    assert len(approvals) == 4
    for approval in approvals:
        path = f"/agent/approvals/{approval['id']}"
        assert finance.post(f"{path}/approve").status_code == 200
        result = wait_until(lambda path=path: finance.get(path).json()["result"], 120)
        assert result.startswith("Shipped to Évora" if "ship" in approval["tool"] else "Started")
        assert approval["id"] in worker.log
    wait_until(lambda: not descendants(worker))

    [web_worker] = web.children()
    started = descendants(web) - {web_worker}
    assert len(started) == 4
    psutil.Process(web_worker).kill()
    wait_until(lambda: not descendants(web) & started)


# The last one times a pause to within a fraction of a second, so it needs an idle machine.
@pytest.mark.parametrize(
    "scenario", ["initialize", "tools_call", pytest.param("sse-retry", marks=pytest.mark.opt_in)]
)
def test_the_conformance_scenarios_for_a_tool_client_pass(tmp_path, scenario):
    command = f"{sys.executable} {HERE / 'conformance_client.py'}"
    done = conformance("client", "--command", command, "--scenario", scenario, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    assert ", 0 failed" in done.stderr
