"""Approvals, where they meet sub-agents, summaries, forks, budgets and visitors."""

import io
import json

import pytest

from flask_agora.values.cost import Usage
from tests.support.model_server import answer, call
from tests.together.test_redaction import FORM, ag_ui

REFUND = call("refund", number=7, amount=40)


def talk(request):
    """Does what the message's last word says. A summary is asked for with no tools."""
    if not request.tools:
        return "A summary."
    word = request.text.split()[-1]
    calls = {"refund": REFUND, "ask": call("ask", **FORM)}
    calls |= {verb: call(f"{verb[:-1]}_billing", task="refund") for verb in ("ask_", "start_")}
    return "Done." if request.results else calls.get(word, "Hello.")


def test_the_answer_to_a_send_lists_what_its_sub_agent_proposed(make_full, model):
    host = make_full(approver="finance")
    model.script(talk)
    result = host.user().chat("ask_")
    [approval] = result["approvals"]
    assert (result["status"], approval["threadId"]) == ("completed", result["threadId"])
    assert host.user("finance").approve(approval["id"]).json["status"] == "succeeded"
    assert "Refunded 40" in host.user().messages(result["threadId"])[-1]["content"]
    assert len(host.ran) == 1


def test_a_decided_approval_of_a_sub_agent_stays_in_the_result(full, model):
    model.script(talk)
    thread_id = full.user().chat("ask_")["threadId"]
    result = full.user().chat("yes", threadId=thread_id)
    assert [approval["status"] for approval in result["approvals"]] == ["succeeded"]


def test_a_yes_that_an_ag_ui_client_sends_again_does_not_approve_the_next_card(full, model):
    model.script([REFUND, call("refund", number=8, amount=900), "Done."])
    ag_ui(full.user(), "r1", ("m1", "Refund"))
    for run_id in ("r2", "retried"):
        ag_ui(full.user(), run_id, ("m1", "Refund"), ("m2", "yes"))
    assert full.ran == [(7, 40)]
    ag_ui(full.user(), "r3", ("m1", "Refund"), ("m2", "yes"), ("m3", "yes"))
    assert len(full.ran) == 2


@pytest.mark.parametrize("approver", ["requester", "finance"])
@pytest.mark.parametrize("word", ["refund", "ask_", "start_"])
def test_summaries_forks_and_regenerating_never_repeat_a_refund(make_full, model, approver, word):
    host = make_full(approver=approver, AGORA_COMPACTION={"max_messages": 3})
    user, decider = host.user(), host.user("finance" if approver == "finance" else "customer")
    model.script(talk)
    file = user.post("/attachments", data={"file": (io.BytesIO(b"a,b\n1,2\n"), "a.csv")}).json
    thread_id = user.chat("Hi", attachments=[file])["threadId"]
    user.chat("Hi", threadId=thread_id)
    user.chat(word, threadId=thread_id)
    [approval] = decider.get("/approvals/mine").json["items"]
    early = user.post(f"/threads/{thread_id}/fork").json["id"]
    assert decider.approve(approval["id"]).json["status"] == "succeeded"

    user.chat("", threadId=thread_id, regenerate=True)
    last = user.messages(thread_id)[-4:]
    forks = [user.post(f"/threads/{thread_id}/fork", {"messageId": m["id"]}).json for m in last]
    for id in (thread_id, early, *(fork["id"] for fork in forks)):
        assert user.chat("yes", threadId=id)["status"] == "completed"
    assert host.ran == [(7, 40)]
    assert decider.get("/approvals/mine").json["items"] == []


def test_a_proposal_outlives_the_summary_of_its_turn(make_full, model):
    host = make_full(approver="finance", AGORA_COMPACTION={"max_messages": 2})
    model.script(talk)
    first = host.user().chat("refund")
    for _ in range(2):
        host.user().chat("Hi", threadId=first["threadId"])
    host.user("finance").approve(first["approvals"][0]["id"])
    host.user().chat("Hi", threadId=first["threadId"])
    turns = [request for request in model.requests if request.tools]
    assert "Refunded 40" in json.dumps(turns[-1])


def test_sub_agents_and_summaries_spend_the_requesters_budget(make_full, model):
    host = make_full(AGORA_COMPACTION={"max_messages": 2})
    model.script(lambda request: answer(talk(request), usage=Usage(1000, 10)))
    first = host.user().chat("ask_")
    done = host.user().chat("yes", threadId=first["threadId"])
    host.user().chat("Hi", threadId=first["threadId"])
    assert done["status"] == "completed"
    assert not all(request.tools for request in model.requests)
    used = {window["usedTokens"] for window in host.user().get("/quota").json["windows"]}
    assert used == {1010 * len(model.requests)}


def test_a_budget_that_a_sub_agent_uses_up_ends_the_turn_and_loses_no_result(make_full, model):
    host = make_full(AGORA_QUOTA={"actor": {"day": {"tokens": 100_000}}})
    model.script([call("ask_billing", task="refund"), answer(REFUND, usage=Usage(100_000, 10))])
    first = host.user().chat()
    assert host.user().approve(first["approvals"][0]["id"]).json["status"] == "succeeded"
    assert host.user().get(f"/runs/{first['runId']}").json["code"] == "quota_exceeded"
    host.agora.quota_loader(lambda actor: {"actor": {"day": {"tokens": 10**7}}})
    model.script(["It was refunded."])
    host.user().chat("Well?", threadId=first["threadId"])
    assert "Refunded 40" in json.dumps(model.requests[-1])


def test_a_sub_agent_that_is_superseded_after_a_refund_has_its_parent_told(full, model):
    model.script([call("ask_billing", task="refund"), REFUND, call("ask", **FORM), "I see."])
    first = full.user().chat()
    full.user().approve(first["approvals"][0]["id"])
    full.user().chat("Never mind", threadId=first["threadId"])
    assert "Refunded 40" in json.dumps(model.requests[-1])


def test_a_visitor_gets_nothing_of_anybody_elses_by_any_route(full, model):
    full.agora.documents.add("own", "Hello from staff.", tenant="a")
    full.agora.documents.add("none", "Hello from the tenantless staff.", tenant=None)
    full.agora.memories.set("k", "A staff fact.", tenant="a")
    model.script(talk)
    theirs = full.user().chat("refund")
    model.script(talk)
    visitor, other = full.user(None), full.user(None)

    for word in ("Hello", "refund", "ask_", "start_"):
        result = visitor.chat(word)
        assert (result["status"], result["approvals"]) == ("completed", [])
    assert not any("refund" in request.tools for request in model.requests)
    assert "from staff" not in json.dumps(model.requests)
    assert "staff fact" not in json.dumps(model.requests)
    listed = visitor.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    assert listed.json["result"]["tools"] == []
    assert visitor.approve(theirs["approvals"][0]["id"]).status_code == 404
    assert other.get(f"/threads/{result['threadId']}").status_code == 404
    assert visitor.get("/governance/approvals/pending").status_code in (401, 403, 404)
    question = visitor.chat("ask")["questions"][0]
    assert other.post(f"/questions/{question['id']}/skip").status_code == 404
    assert visitor.post(f"/questions/{question['id']}/skip").status_code == 200
