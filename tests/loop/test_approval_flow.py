from decimal import Decimal

from tests.support.agui import check_event, check_stream, shown
from tests.support.model_server import call

REFUND = call("refund", number=7, amount=40)


def test_a_blocking_approval_interrupts_the_stream_and_the_same_run_goes_on(host, model):
    ran = host.add_refund()
    model.script([REFUND, "Refunded."])
    user = host.user()
    events = user.stream()
    [interrupt] = events[-1]["outcome"]["interrupts"]
    run = f"/runs/{events[0]['runId']}"
    assert (user.get(run).json["status"], ran) == ("waiting", [])

    assert user.approve(interrupt["id"]).json["status"] == "succeeded"
    assert ran == [(7, Decimal(40))]
    with user.events("GET", f"{run}/stream") as stream:
        resumed = check_stream(list(stream))
    assert resumed[0] == events[0]
    assert shown(resumed) == ["Refunded."]
    assert user.approve(interrupt["id"]).status_code == 409


def test_a_proposal_lets_the_turn_end_and_its_outcome_reaches_the_open_thread(live, model):
    ran = live.add_refund(approver="finance")
    model.script([REFUND, "I have asked finance.", "It went through."])
    user = live.user()
    result = user.chat()
    [approval] = result["approvals"]
    assert (result["status"], approval["status"], ran) == ("completed", "pending", [])
    assert "pending approval" in model.requests[1].results[0]

    with user.events("GET", f"/threads/{result['threadId']}/stream") as stream:
        assert user.approve(approval["id"]).status_code == 403
        assert live.user("finance").approve(approval["id"]).status_code == 200
        stream.until("TEXT_MESSAGE_END")
    assert shown(map(check_event, stream.seen)) == ["refund succeeded: Refunded 40"]
    assert user.get(f"/approvals/{approval['id']}").json["result"] == "Refunded 40"
    user.chat("Well?", threadId=result["threadId"])
    assert "Refunded 40" in model.requests[2].text
    assert len(ran) == 1


def test_a_rejection_is_told_to_the_model(host, model):
    ran = host.add_refund()
    model.script([REFUND, "As you wish."])
    [approval] = host.user().chat()["approvals"]
    assert host.user().reject(approval["id"], reason="Too much").json["status"] == "rejected"
    assert "Too much" in model.requests[1].results[0]
    assert ran == []
