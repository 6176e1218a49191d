import io
from contextlib import closing

import pytest
from flask import request as flask_request
from PIL import Image

from flask_agora.engines.opencode.client import OpenCodeClient
from flask_agora.values.cost import Usage
from tests.engines.opencode_server import PASSWORD
from tests.support.host import USERS, Host
from tests.support.model_server import Hold, answer, call, http_error, thinking
from tests.support.processes import wait_until

REFUND = call("app_refund", number=7, amount=40)


def texts(request):
    return [block["text"] for block in request.blocks("text")]


def spent(host):
    entries = sorted(host.rows("ledger"), key=lambda entry: entry["id"])
    return [(e["outcome"], e["input_tokens"], e["output_tokens"], e["cost"]) for e in entries]


def sessions(opencode, folder):
    with closing(OpenCodeClient(opencode.url, directory=str(folder), password=PASSWORD)) as client:
        return client.sessions()


def test_turns_stream_share_a_session_and_are_in_the_ledger(engine_host, model):
    host = engine_host(instructions="Be brief.")
    user = host.user()
    model.script([answer(thinking("Hm"), "Hello there", usage=Usage(10, 5, 3, 2)), "Again"])
    events = user.stream("Hi")
    said = [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
    assert "".join(said) == "Hello there"
    assert "REASONING_MESSAGE_CONTENT" in [event["type"] for event in events]
    assert "Be brief." in model.requests[0].system
    assert all(name.startswith("app_") for name in model.requests[0].tools)
    usage = user.get(f"/runs/{events[0]['runId']}").json["usage"]
    assert list(usage.values())[:4] == [10, 5, 3, 2]
    assert usage["costUsd"] > 0

    thread = events[0]["threadId"]
    assert user.chat("More", threadId=thread)["text"] == "Again"
    assert texts(model.requests[1]) == ["Hi", "Hello there", "More"]
    assert [each["content"] for each in user.messages(thread)][1::2] == ["Hello there", "Again"]
    assert [entry["model"] for entry in host.rows("ledger")] == ["claude-sonnet-4-5"] * 2

    model.script(["Other"])
    assert user.chat("", threadId=thread, regenerate=True)["text"] == "Other"
    recap, last = texts(model.requests[0])
    assert ("Hello there" in recap, "Again" in recap, last) == (True, False, "More")


def test_an_approval_in_the_console_runs_the_action_once_in_another_process(engine_host, model):
    first = engine_host()
    never = first.add_refund()
    model.script(
        [answer("I will.", REFUND, usage=Usage(10, 5)), answer("Done.", usage=Usage(20, 2))]
    )
    asked = first.user().chat("Refund me")
    assert (asked["status"], asked["text"]) == ("waiting", "I will.")

    second = engine_host()
    ran = second.add_refund()
    admin = second.user("admin")
    [approval] = admin.get("/governance/approvals/pending").json["items"]
    assert (approval["tool"], approval["arguments"]["number"]) == ("refund", 7)
    assert approval["id"] in admin.get("/dashboard/approvals").text
    assert admin.approve(approval["id"]).status_code == 200
    done = second.user().get(f"/runs/{asked['runId']}").json
    assert (done["status"], done["text"]) == ("completed", "Done.")
    assert (never, ran) == ([], [(7, 40)])
    assert model.requests[-1].results == ["Refunded 40"]
    assert [entry[:3] for entry in spent(second)] == [("ok", 10, 5), ("ok", 20, 2)]


def test_of_parallel_calls_one_is_rejected_and_one_is_edited(engine_host, model):
    host = engine_host()
    ran, user = host.add_refund(), host.user()
    model.script([[REFUND, call("app_refund", number=8, amount=50)], "Partly."])
    run = f"/runs/{user.chat()['runId']}"
    for _ in range(2):
        [approval] = user.get("/approvals/mine").json["items"]
        if approval["arguments"]["number"] == 7:
            user.reject(approval["id"], reason="Too late")
        else:
            user.approve(approval["id"], arguments={"number": 8, "amount": 5})
    assert user.get(run).json["text"] == "Partly."
    rejected, edited = model.requests[-1].results
    assert "Too late" in rejected
    assert "Refunded 5" in edited
    assert ran == [(8, 5)]


def test_its_own_tool_runs_only_as_it_was_approved(engine_host, model, tmp_path):
    user = engine_host(own_tools=["edit"]).user()
    writes = [call("write", filePath="log", content=word) for word in ("a", "b", "c")]
    model.script([*writes, "Done."])
    asked = user.chat()
    log = tmp_path / "engine" / asked["threadId"] / "log"

    def pending():
        [approval] = user.get("/approvals/mine").json["items"]
        assert approval["tool"] == "opencode__write"
        return approval["id"]

    user.reject(pending(), reason="Too risky")
    assert "Too risky" in model.requests[1].results[0]
    user.approve(pending(), arguments={"filePath": "log", "content": "other"})
    assert "edited arguments" in model.requests[2].results[0]
    assert not log.exists()
    user.approve(last := pending())
    assert log.read_text() == "c"
    assert user.get(f"/approvals/{last}").json["status"] == "succeeded"
    assert user.get(f"/runs/{asked['runId']}").json["text"] == "Done."


def test_its_own_tools_reach_no_shell_and_no_other_folder(engine_host, model, tmp_path):
    user, beside = engine_host(own_tools=["read"]).user(), tmp_path / "engine" / "other"
    beside.mkdir(parents=True)
    (beside / "note").write_text("swordfish")
    model.script([call("bash", command="> log"), call("read", filePath=f"{beside}/note"), "No."])
    assert user.chat()["text"] == "No."
    assert "swordfish" not in str(model.requests[-1])
    assert not list(tmp_path.rglob("log"))


def test_a_question_is_answered_through_our_form(engine_host, model):
    user = engine_host(ask=True).user()
    model.script([call("app_ask", questions=[{"id": "size", "prompt": "Which size?"}]), "Fine."])
    asked = user.chat()
    user.post(f"/questions/{asked['questions'][0]['id']}/answer", {"answers": {"size": "Large"}})
    assert "Large" in model.requests[-1].results[0]
    assert user.get(f"/runs/{asked['runId']}").json["text"] == "Fine."


def test_a_cancel_stops_the_engine_and_the_queue_goes_on(engine_host, model, opencode, tmp_path):
    host = engine_host(**Host.LIVE)
    user, hold = host.user(), Hold()
    model.script([answer("one two", hold=hold, after=1), "Next", "Last"])
    with user.events("POST", "/stream", {"message": "Count"}) as stream:
        stream.until("TEXT_MESSAGE_CONTENT")
        thread, run = stream.seen[0]["threadId"], stream.seen[0]["runId"]
        folder = tmp_path / "engine" / thread
        [stopped] = sessions(opencode, folder)
        assert user.post(f"/runs/{run}/cancel").json["status"] == "cancelled"
    wait_until(lambda: stopped not in sessions(opencode, folder))
    hold.release()
    with user.events("POST", "/stream", {"message": "Go on", "threadId": thread}):
        queued = user.post("/chat", {"message": "And", "threadId": thread}).json
    user.wait_for(f"/runs/{queued['runId']}", "completed")
    assert [each["content"] for each in user.messages(thread)][1::2] == ["one ", "Next", "Last"]
    assert model.requests[-1].tools == model.requests[0].tools != []
    assert spent(host)[0] == ("cancelled", 0, 0, None)


def test_a_thread_outlives_a_restart_between_turns_and_a_crash_in_one(engine_host, model, opencode):
    host = engine_host()
    ran, user = host.add_refund(), host.user()
    model.script(["First", REFUND, "Refunded."])
    thread = user.chat("One")["threadId"]
    opencode.stop()
    opencode.start()
    asked = user.chat("Two", threadId=thread)
    assert texts(model.requests[-1]) == ["One", "First", "Two"]

    opencode.kill()
    assert user.chat("Elsewhere", expect=502)["code"] == "engine_unavailable"
    opencode.start()
    user.approve(asked["approvals"][0]["id"])
    assert user.get(f"/runs/{asked['runId']}").json["text"] == "Refunded."
    assert "Refunded 40" in model.requests[-1].text
    assert ran == [(7, 40)]


def test_a_turn_is_held_to_the_limit_on_steps(engine_host, model):
    host = engine_host(AGORA_MAX_STEPS=2)

    @host.agora.tool
    def look() -> str:
        """Look."""
        return "Nothing"

    model.script(lambda request: call("app_look"))
    assert host.user().chat(expect=502)["code"] == "too_many_steps"
    assert len(model.requests) == len(spent(host)) == 2


def test_the_model_is_the_one_named_and_sees_attachments_and_types(engine_host, model):
    host, picture = engine_host(AGORA_MODEL="claude-haiku-4-5"), io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    actor = USERS["customer"]
    files = [
        host.agora.upload(name, data, actor=actor)
        for name, data in (("a.png", picture.getvalue()), ("b.txt", b"Seven apples"))
    ]
    model.script(["Many", "7"])
    assert host.agora.ask("Count", actor=actor, attachments=files, output=int).output == 7
    sent = model.requests[0]
    assert (sent["model"], len(sent.blocks("image"))) == ("claude-haiku-4-5", 1)
    assert "Seven apples" in sent.text


def test_its_compaction_is_paid_for_but_not_shown(engine_host, model):
    host, replies = engine_host(), iter([answer("First", usage=Usage(990_000, 5))])
    model.script(lambda request: next(replies, "More") if request.tools else "Summary")
    assert "Summary" not in host.user().chat()["text"]
    assert len(spent(host)) == len(model.requests) > 1


def test_a_failure_of_the_model_fails_the_run_without_its_details(engine_host, model):
    model.script([http_error(400)])
    failed = engine_host().user().chat(expect=502)
    assert failed["code"] == "model_error"
    assert "secret" not in str(failed)


@pytest.mark.parametrize(
    ("mistake", "logged"),
    [
        ({"password": "wrong"}, "OPENCODE_SERVER_PASSWORD"),
        ({"app_path": "/missing"}, "could not connect to the MCP server"),
        ({"AGORA_MODEL": "claude-missing"}, "claude-missing"),
    ],
)
def test_a_mistake_in_the_setup_is_named_in_the_log(engine_host, model, caplog, mistake, logged):
    engine_host(**mistake).user().chat(expect=502)
    assert logged in caplog.text
    assert not model.requests


def test_a_token_runs_nothing_and_ends_with_its_run(engine_host, model):
    host, tokens = engine_host(), []
    ran = host.add_refund()

    @host.app.before_request
    def note_token():
        tokens.extend([flask_request.authorization.token] if flask_request.authorization else [])

    def refund_with(token):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
        message["params"] = {"name": "refund", "arguments": REFUND["input"]}
        headers = {"Authorization": f"Bearer {token}"}
        return host.user(None).post("/engine/mcp", message, headers=headers)

    model.script([REFUND])
    asked = host.user().chat()
    token = tokens[0]
    assert refund_with(token).json["result"]["isError"]
    assert [refund_with(wrong).status_code for wrong in ("", f"{token}x", "é.é")] == [401] * 3
    host.user().post(f"/runs/{asked['runId']}/cancel")
    assert refund_with(token).status_code == 401
    assert ran == []


def test_a_turn_goes_on_when_our_own_process_is_lost(engine_host, model):
    dying, hold = engine_host(**Host.LIVE), Hold()
    model.script([answer("one two", hold=hold, after=1)])
    with dying.user().events("POST", "/stream", {"message": "Count"}) as stream:
        stream.until("TEXT_MESSAGE_CONTENT")
    dying.runtime.shutdown.begin()
    dying.runtime.held_runs.give_up()
    heir = engine_host(**Host.LIVE)
    heir.sweep()
    hold.release()
    done = heir.user().wait_for(f"/runs/{stream.seen[0]['runId']}", "completed", "failed")
    assert done["text"] == "one two"
    assert len(model.requests) == len(spent(heir)) == 1


def test_it_can_use_a_workspace_and_erasure_removes_both(engine_host, model, opencode, tmp_path):
    host = engine_host(AGORA_WORKSPACE=True, AGORA_PERMISSIONS={"allow": ["Bash"]})
    model.script([call("app_Bash", command="pwd"), "Done."])
    folder = tmp_path / "engine" / host.user().chat()["threadId"]
    assert model.requests[-1].results == ["/workspace"]
    assert len(sessions(opencode, folder)) == 1
    host.agora.erase(actor=USERS["customer"])
    assert [*folder.parent.iterdir(), *(tmp_path / "agora-workspaces").iterdir()] == []
    folder.mkdir()
    assert sessions(opencode, folder) == []
