import threading
import uuid
from contextlib import closing
from dataclasses import replace

import pytest
from flask import Flask, request
from werkzeug.serving import make_server

from flask_agora.cost import Usage
from flask_agora.engines.opencode.client import Client
from flask_agora.engines.opencode.turn import follow_turn
from flask_agora.engines.opencode.updates import Delta, Permission, Questions, Step, ToolCall
from flask_agora.errors import ConfigurationError, RunFailure
from tests.engines.opencode_server import PASSWORD
from tests.support.model_server import Hold, answer, call, http_error, thinking

PERMISSIONS = {"*": "deny", "bash": "ask", "question": "allow", "app_*": "ask"}


@pytest.fixture
def client(opencode, tmp_path):
    opencode.start()
    with closing(Client(opencode.url, directory=str(tmp_path), password=PASSWORD)) as client:
        yield client


@pytest.fixture
def session(client):
    return client.create_session("A thread", PERMISSIONS)


@pytest.fixture
def turn(client, session):
    """The same text names the same message, so calling again attaches to its turn."""

    def follow(text, **options):
        message_id = f"msg_{uuid.uuid5(uuid.NAMESPACE_OID, session + text).hex}"
        return follow_turn(client, session, message_id, text, **options)

    return follow


def only(kind, updates):
    return [update for update in updates if isinstance(update, kind)]


def first(kind, updates):
    return next(update for update in updates if isinstance(update, kind))


def test_a_turn_streams_and_reports_its_usage(turn, model):
    model.script([answer(thinking("Hm"), "Hello there", usage=Usage(10, 5, 3, 2))])
    updates = list(turn("Hi", system="Be brief."))
    deltas = [(delta.text, delta.reasoning) for delta in only(Delta, updates)]
    assert deltas == [("Hm", True), ("Hello ", False), ("there", False)]
    [step] = only(Step, updates)
    assert (step.text, step.finish, step.error) == ("Hello there", "stop", None)
    assert replace(step.usage, reported_cost=None) == Usage(10, 5, 3, 2)
    assert step.usage.reported_cost > 0
    [sent] = model.requests
    assert sent.system.endswith("Be brief.")
    assert sent.tools == ["bash", "question"]


def test_later_turns_see_the_earlier_ones_in_order(turn, model):
    model.script(lambda request: f"re {request.text}")
    for text in "abcdef":
        assert [step.text for step in only(Step, turn(text))] == [f"re {text}"]
    assert [block["text"] for block in model.requests[-1].blocks("text")][::2] == list("abcdef")


def test_a_turn_goes_on_through_a_compaction_without_showing_the_summary(turn, model):
    full = answer("First", usage=Usage(190_000, 5))
    model.script(lambda request: "Summary" if not request.tools else next(replies, "More"))
    replies = iter([full])
    updates = list(turn("Hi"))
    assert "Summary" not in [delta.text for delta in only(Delta, updates)]
    assert len(only(Step, updates)) == len(model.requests) > 1


def test_following_a_finished_turn_again_calls_no_model(turn, model):
    model.script(["Once"])
    assert only(Step, turn("Hi")) == only(Step, turn("Hi"))
    assert len(model.requests) == 1


def test_a_call_waits_for_permission_with_nobody_connected(client, turn, model, tmp_path):
    model.script([call("bash", command="echo ran | tee -a log"), "Done"])
    asked = first(Permission, turn("Go"))
    assert first(Permission, turn("Go")) == asked
    assert not (tmp_path / "log").exists()
    assert client.allow(asked.id)
    assert not client.allow(asked.id)
    updates = list(turn("Go"))
    done = only(ToolCall, updates)[-1]
    assert (done.id, done.result, done.failed) == (asked.call_id, "ran\n", False)
    assert [step.text for step in only(Step, updates)] == ["", "Done"]
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize("reason", ["Too risky", ""])
def test_a_rejected_call_does_not_run_and_the_model_is_told(client, turn, model, tmp_path, reason):
    model.script([call("bash", command="echo ran > log"), "Understood"])
    updates = turn("Go")
    assert client.reject(first(Permission, updates).id, reason)
    assert only(Step, updates)[-1].text == "Understood"
    assert "rejected" in model.requests[-1].results[0]
    assert reason in model.requests[-1].results[0]
    assert not (tmp_path / "log").exists()


def test_one_rejection_rejects_the_other_pending_calls(client, turn, model):
    model.script([[call("bash", command="echo 1"), call("bash", command="echo 2")], "Oh"])
    updates = turn("Go")
    one, other = first(Permission, updates), first(Permission, updates)
    client.reject(one.id, "No")
    assert [call.failed for call in only(ToolCall, updates) if call.result] == [True, True]
    assert not client.allow(other.id)
    assert len(model.requests[-1].results) == 2


def test_a_question_is_answered_or_dismissed(client, turn, model):
    options = [{"label": size, "description": size} for size in ("Small", "Large")]
    questions = [{"question": "Which size?", "header": "Size", "options": options}]
    model.script([call("question", questions=questions), "Fine"] * 2)
    updates = turn("Order")
    asked = first(Questions, updates)
    assert asked.questions == questions
    assert client.answer(asked.id, [["Large"]])
    assert only(Step, updates)[-1].text == "Fine"
    assert "Large" in model.requests[-1].results[0]
    updates = turn("Again")
    assert client.dismiss(first(Questions, updates).id)
    assert only(ToolCall, updates)[-1].failed
    assert "dismissed" in model.requests[-1].results[0]


def test_an_interrupt_keeps_the_text_so_far_and_the_session_goes_on(client, session, turn, model):
    model.script([answer("one two", hold=Hold(), after=1), "Next"])
    updates = turn("Count")
    first(Delta, updates)
    with pytest.raises(RunFailure, match="still working"):
        list(turn("Too early"))
    client.interrupt(session)
    [step] = only(Step, updates)
    assert (step.text, step.error, step.usage) == ("one ", "MessageAbortedError", None)
    assert [step.text for step in only(Step, turn("More"))] == ["Next"]


def test_a_call_cannot_be_allowed_after_an_interrupt(client, session, turn, model, tmp_path):
    model.script([call("bash", command="echo ran > log"), "Next"])
    updates = turn("Go")
    asked = first(Permission, updates)
    client.interrupt(session)
    [step] = only(Step, updates)
    assert step.error == "MessageAbortedError"
    assert not client.allow(asked.id)
    assert [step.text for step in only(Step, turn("More"))] == ["Next"]
    assert not (tmp_path / "log").exists()


def test_a_model_error_ends_the_step(turn, model):
    model.script([http_error(400)])
    assert [step.error for step in only(Step, turn("Hi"))] == ["APIError"]


def test_an_unknown_model_fails_the_turn(turn):
    with pytest.raises(RunFailure, match="could not start"):
        list(turn("Hi", model="anthropic/missing"))


def test_a_session_outlives_a_restart(opencode, turn, model):
    model.script(["First", "Second"])
    list(turn("One"))
    opencode.restart()
    assert [step.text for step in only(Step, turn("Two"))] == ["Second"]
    assert [block["text"] for block in model.requests[-1].blocks("text")] == ["One", "First", "Two"]


def test_a_crash_ends_the_waiting_turn_but_not_the_session(opencode, client, turn, model):
    model.script([call("bash", command="echo hi"), "Back"])
    updates = turn("Go")
    asked = first(Permission, updates)
    opencode.kill()
    with pytest.raises(RunFailure, match="cannot be reached"):
        list(updates)
    opencode.start()
    assert not client.allow(asked.id)
    with pytest.raises(RunFailure, match="middle of the turn"):
        list(turn("Go"))
    assert [step.text for step in only(Step, turn("Again"))] == ["Back"]
    assert not model.refused


def test_a_deleted_session_is_reported_as_lost(client, session, turn):
    assert client.delete_session(session)
    assert not client.delete_session(session)
    with pytest.raises(RunFailure, match="no longer knows"):
        list(turn("Hi"))


def test_a_wrong_password_is_a_configuration_error(opencode, tmp_path):
    with (
        closing(Client(opencode.url, directory=str(tmp_path), password="wrong")) as client,
        pytest.raises(ConfigurationError, match="OPENCODE_SERVER_PASSWORD"),
    ):
        client.create_session("A thread", PERMISSIONS)


@pytest.fixture
def mcp_url():
    """An MCP server whose one tool returns the credentials that it was called with."""
    app = Flask(__name__)

    @app.post("/mcp")
    def serve():
        message = request.json
        if "id" not in message:
            return "", 202
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "app", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": request.authorization.token}]},
        }
        return {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/mcp"
    server.shutdown()


def test_an_mcp_tool_is_called_with_the_latest_credentials(client, turn, model, mcp_url):
    for token in ("old", "new"):
        client.add_mcp_server("app", mcp_url, {"Authorization": f"Bearer {token}"})
    model.script([call("app_whoami", number=7), "Done"])
    updates = turn("Who?")
    assert first(ToolCall, updates).arguments == {"number": 7}
    asked = first(Permission, updates)
    assert asked.name == "app_whoami"
    client.allow(asked.id)
    assert only(ToolCall, updates)[-1].result == "new"


def test_mcp_servers_stay_within_their_directory(client, opencode, model, mcp_url, tmp_path):
    client.add_mcp_server("app", mcp_url, {"Authorization": "Bearer first"})
    (tmp_path / "other").mkdir()
    model.script(["Hello"])
    with closing(Client(opencode.url, directory=f"{tmp_path}/other", password=PASSWORD)) as other:
        list(follow_turn(other, other.create_session("Other", PERMISSIONS), "msg_other", "Hi"))
    assert model.requests[0].tools == ["bash", "question"]


def test_an_mcp_server_that_does_not_answer_is_a_failure(client, mcp_url):
    with pytest.raises(RunFailure, match="this app's tools"):
        client.add_mcp_server("app", f"{mcp_url}/missing", {})
