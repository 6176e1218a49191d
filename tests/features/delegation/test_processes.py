import json
import subprocess
import sys
from pathlib import Path

from tests.features.delegation.killed_app import make_host
from tests.support.model_server import Hold, answer, call
from tests.support.services import ROOT, RqWorker, environment


def test_a_delegated_refund_survives_sigkill_after_every_commit(model, tmp_path):
    asks = {"triage": call("ask_billing", task="Refund"), "billing": call("refund")}
    model.script(lambda r: f"{r.system}: {r.results[0]}" if r.results else asks[r.system])
    command = [sys.executable, "-m", "tests.features.delegation.killed_app", tmp_path]
    output = subprocess.check_output(command, cwd=ROOT, env=environment(model.env), text=True)
    endings = []
    for folder in (Path(json.loads(line)) for line in output.splitlines()):
        host = make_host(folder)
        parent, child = sorted(host.rows("runs"), key=lambda run: run["id"])
        [card] = host.rows("approvals")
        host.close()
        record = folder / "refunds"
        refunds = record.read_text().split() if record.exists() else []
        assert (parent["status"], child["status"]) == ("completed", "completed"), folder
        assert parent["text"] == f"triage: {child['text']}"
        assert json.loads(card["details"])["chain"] == ["default", "billing"]
        endings.append((card["status"], len(refunds)))
    assert len(endings) > 12
    # Only a kill between the claim and its result leaves the outcome open.
    assert sorted(endings) == [("succeeded", 1)] * (len(endings) - 1) + [("unknown", 0)]


def test_a_detached_agent_finishes_on_one_rq_worker(model, redis_url, start, tmp_path, monkeypatch):
    (tmp_path / "detaching.py").write_text(
        "from pathlib import Path\n"
        "from tests.support.host import Host\n"
        f"host = Host(Path({str(tmp_path)!r}), instructions='triage', detaches_to=['reports'],\n"
        f"            AGORA_EAGER=False, AGORA_REDIS_URL={redis_url!r})\n"
        "host.agora.agent('reports', instructions='reports', delegates_to=['billing'])\n"
        "host.agora.agent('billing', instructions='billing')\n"
        "app = host.app\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from detaching import host

    hold = Hold()
    first = {"triage": call("start_reports", task="Go"), "reports": call("ask_billing", task="Go")}
    first["billing"] = answer("The figures.", hold=hold)
    model.script(lambda r: f"{r.system}: {r.results[0]}" if r.results else first[r.system])
    result = host.user().chat()
    assert (result["status"], len(model.requests)) == ("completed", 2)
    start(RqWorker(f"{tmp_path / 'detaching.py'}:app", redis_url, env=model.env))
    with host.user().events("GET", f"/threads/{result['threadId']}/stream") as stream:
        hold.release()
        stream.until("TEXT_MESSAGE_END")
    host.sweep()
    texts = [message["content"] for message in host.user().messages(result["threadId"])]
    host.close()
    assert texts.count("reports: The figures.") == 1
