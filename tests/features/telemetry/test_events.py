import json
import subprocess
import sys

from blinker import NamedSignal

from flask_agora import signals
from tests.support.model_server import call
from tests.support.processes import environment


def busy_day(make_host, model, **telemetry):
    """Causes every signal. Each piece of content has the word "private" in it."""
    host = make_host(
        AGORA_TELEMETRY=telemetry,
        AGORA_TOOL_RETRY={"classify": lambda error: True, "backoff": 0.001},
        AGORA_GUARDRAILS=[{"detect": "email"}],
        AGORA_COMPACTION={"max_messages": 6},
        delegates_to=["helper"],
    )
    host.agora.agent("helper", tools=[])
    host.agora.documents.add("private-doc", "A private policy.", tenant="a")
    host.add_refund()
    limits, failures = {}, [RuntimeError("private trouble")]
    host.agora.quota_loader(lambda actor: limits)

    @host.agora.tool
    def look(word: str) -> str:
        if failures:
            raise failures.pop()
        return "A private result"

    steps = [call("look", word="private"), call("ask_helper", task="private"), "private help"]
    steps.append(call("refund", number=7, amount=40))
    model.script(lambda request: steps.pop(0) if steps else "A private answer")
    result = host.user().chat("A private question from private@example.com")
    host.user().reject(result["approvals"][0]["id"], reason="private")
    limits["actor"] = {"day": {"tokens": 1}}
    host.user().chat(expect=429)
    return result


def test_every_signal_reaches_every_sink_without_content(
    make_host, model, tmp_path, capsys, caplog
):
    seen = []
    result = busy_day(make_host, model, sinks=[seen.append], console=True, jsonl="log/agent.jsonl")
    every = {name for name, value in vars(signals).items() if isinstance(value, NamedSignal)}
    assert {event["event"] for event in seen} == every
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    lines = (tmp_path / "log/agent.jsonl").read_text().splitlines()
    # Runs that work side by side may reach two sinks in different orders.
    assert sorted(map(json.loads, lines), key=str) == sorted(seen, key=str)
    printed = capsys.readouterr().err
    names = [line.split()[1] for line in printed.splitlines()]
    assert sorted(names) == sorted(event["event"] for event in seen)
    assert "private" not in printed + str(seen).lower()
    assert {event["traceId"] for event in seen} == {result["runId"], None}
    assert {(event["tenant"], event["actor"]) for event in seen} == {("a", "7")}
    ended = {event["agent"]: event for event in seen if event["event"] == "run_ended"}
    child, parent = ended["helper"], ended["default"]
    assert child["parentRunId"] == result["runId"]
    assert (parent["status"], parent["steps"]) == ("completed", 4)


def test_content_is_added_when_asked_for_as_guardrails_left_it(make_host, model):
    seen = []
    busy_day(make_host, model, sinks=[seen.append], content=True)
    look = next(event for event in seen if event["event"] == "call_ended")
    assert (look["arguments"], look["result"]) == ({"word": "private"}, "A private result")
    assert "A private question from [EMAIL" in str(seen)
    assert "example.com" not in str(seen)


def test_a_sink_that_fails_harms_neither_the_run_nor_other_sinks(make_host, model):
    seen = []
    host = make_host(AGORA_TELEMETRY={"sinks": [lambda event: 1 / 0, seen.append]})
    ran = host.add_refund()
    model.script([call("refund", number=7, amount=40), "Done."])
    host.user().approve(host.user().chat()["approvals"][0]["id"])
    assert (len(ran), seen[-1]["event"], seen[-1]["status"]) == (1, "run_ended", "completed")
    assert host.rows("outbox") == []


def test_another_app_in_the_process_is_not_reported(make_host):
    seen = []
    make_host(AGORA_TELEMETRY={"sinks": [seen.append]}).user().get("/threads")
    make_host().user().chat()
    assert seen == []


def test_by_default_nothing_is_imported_or_connected(tmp_path):
    program = """
import sys, flask, flask_agora
from flask_agora.testing import ScriptedModel
app = flask.Flask("app", instance_path=sys.argv[1])
app.config["AGORA_MODEL"] = ScriptedModel(["Hello."])
flask_agora.Agora(app).ask("Hi", actor=flask_agora.Actor(1))
assert not flask_agora.signals.run_ended.receivers
names = [name for name in sys.modules if "telemetry" in name or "data_rights" in name]
loaded = {name.rpartition(".")[2] for name in names}
assert loaded == {"telemetry", "data_rights", "feature", "settings", "schedule", "deleted"}
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], env=environment(), check=True)
