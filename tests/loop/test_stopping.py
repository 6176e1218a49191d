import threading

import pytest

from flask_agora.runs.leases import Leases
from tests.support.agui import check_stream, shown
from tests.support.host import Host
from tests.support.model_server import Hold, answer, call
from tests.support.processes import wait_until


@pytest.mark.parametrize("elsewhere", [False, True])
def test_cancel_keeps_the_partial_text_and_its_usage(live, make_host, model, elsewhere):
    other, hold = make_host(**Host.LIVE) if elsewhere else live, Hold()
    model.script([answer("Once upon a time", hold=hold, after=1), "Again."])
    with live.user().events("POST", "/stream", {"message": "Tell"}) as stream:
        started = stream.until("RUN_STARTED")
        partial = stream.until("TEXT_MESSAGE_CONTENT")["delta"]
        result = other.user().post(f"/runs/{started['runId']}/cancel").json
        list(stream)
    assert (result["status"], result["text"]) == ("cancelled", partial)
    assert result["usage"]["inputTokens"] > 0
    assert check_stream(stream.seen)[-1]["outcome"] == {"type": "cancelled"}
    stopped = live.user().messages(started["threadId"])[-1]
    assert (stopped["content"], stopped["metadata"]["status"]) == (partial, "cancelled")
    hold.release()
    assert live.user().chat(threadId=started["threadId"])["text"] == "Again."


def test_a_stop_during_the_second_of_three_actions_gives_each_a_true_result(live, model):
    inside, go_on, ran = threading.Event(), threading.Event(), []

    @live.agora.action
    def pay(number: int) -> str:
        ran.append(number)
        if number == 2:
            inside.set()
            go_on.wait(30)
        return f"Paid {number}"

    model.script([[call("pay", number=n) for n in (1, 2, 3)], "I see."])
    user = live.user()
    result = user.chat()
    ids = [approval["id"] for approval in result["approvals"]]
    user.approve(ids[0])
    user.approve(ids[1])
    assert inside.wait(30)
    user.approve(ids[2])
    user.post(f"/runs/{result['runId']}/cancel")
    user.chat("What happened?", threadId=result["threadId"])
    done, unknown, not_run = (block["content"] for block in model.requests[1].blocks("tool_result"))
    assert (done, "unknown" in unknown, "not run" in not_run) == ("Paid 1", True, True)

    go_on.set()
    user.wait_for(f"/approvals/{ids[1]}", "succeeded")
    assert "Paid 2" in user.messages(result["threadId"])[-1]["content"]
    assert ran == [1, 2]


def test_a_stop_keeps_the_reads_that_had_finished(live, model):
    go_on = threading.Event()
    live.agora.tool(name="find")(lambda slow: go_on.wait(30) if slow else "Found")
    model.script([[call("find", slow=False), call("find", slow=True)], "I see."])
    with live.user().events("POST", "/stream", {"message": "Go"}) as stream:
        started = stream.until("RUN_STARTED")
        held = live.runtime.parts.get(Leases)._runs
        wait_until(lambda: any(c.closed for run in list(held.values()) for c in run.calls))
        live.user().post(f"/runs/{started['runId']}/cancel")
    go_on.set()
    live.user().chat(threadId=started["threadId"])
    found, unknown = (block["content"] for block in model.requests[1].blocks("tool_result"))
    assert (found, "unknown" in unknown) == ("Found", True)


def test_cancelling_a_waiting_run_cancels_its_card(host, model):
    ran = host.add_refund()
    model.script([call("refund", number=7, amount=1)])
    result = host.user().chat()
    cancelled = host.user().post(f"/runs/{result['runId']}/cancel").json
    assert (cancelled["status"], cancelled["approvals"][0]["status"]) == ("cancelled", "cancelled")
    assert (host.user().approve(result["approvals"][0]["id"]).status_code, ran) == (409, [])


def test_a_disconnect_does_not_stop_the_run(live, model):
    hold = Hold()
    model.script([answer("All of it.", hold=hold, after=1)])
    with live.user().events("POST", "/stream", {"message": "Go"}) as stream:
        run_id = stream.until("RUN_STARTED")["runId"]
        stream.until("TEXT_MESSAGE_CONTENT")
    hold.release()
    assert live.user().wait_for(f"/runs/{run_id}", "completed")["text"] == "All of it."
    with live.user().events("GET", f"/runs/{run_id}/stream") as again:
        assert shown(check_stream(list(again))) == ["All of it."]
