"""What a guardrail redacts is in no table, response or prompt, whichever feature carried it."""

import io
import json

import pytest

from flask_agora import ToolError
from flask_agora.store.tables import metadata
from tests.support.model_server import call

CARD = "4111 1111 1111 1111"
FORM = {"questions": [{"id": "card", "prompt": "Which card?", "type": "text"}]}
KEPT_AS_GIVEN = {"blobs", "documents", "passages"}


def places_of(host, text):
    """The tables that hold it."""
    host.runtime.hub.flush()
    names = [table.name.removeprefix("agora_") for table in metadata.sorted_tables]
    return [name for name in names if text in str(host.rows(name))]


def assert_nowhere(host, model, *responses):
    assert set(places_of(host, CARD)) <= KEPT_AS_GIVEN
    assert CARD not in str(model.requests)
    assert CARD not in str(responses)


def add_note(host):
    @host.agora.tool
    def note(text: str) -> str:
        return f"Noted {text}; the card on file is {CARD}"


def ag_ui(user, run_id, *messages, **more):
    said = [{"id": id, "role": "user", "content": text} for id, text in messages]
    response = user.post("/ag-ui", {"threadId": "t", "runId": run_id, "messages": said, **more})
    assert response.status_code == 200, response.text
    return response.text


@pytest.mark.parametrize("tool", ["ask_billing", "start_billing"])
def test_through_a_sub_agent(full, model, tool):
    add_note(full)

    def reply(request):
        if request.results:
            return f"It is {CARD}."
        return call("note", text=CARD) if "billing." in request.system else call(tool, task=CARD)

    model.script(reply)
    events = full.user().stream(f"My card is {CARD}")
    assert "Noted [CREDIT_CARD_" in str(model.requests)
    assert_nowhere(full, model, events)


def test_through_a_question_and_its_answer(full, model):
    model.script([call("ask", **FORM, preamble=f"Is it {CARD}?"), "Thanks."])
    asked = full.user().chat()
    path = f"/questions/{asked['questions'][0]['id']}/answer"
    answered = full.user().post(path, {"answers": {"card": CARD}})
    assert answered.status_code == 200
    assert_nowhere(full, model, asked, answered.text)


def test_through_files_documents_memories_and_the_page(full, model):
    user = full.user()
    full.agora.documents.add("cards", f"The company card is {CARD}.", tenant="a")
    file = {"file": (io.BytesIO(f"Pay with {CARD}".encode()), "pay.txt")}
    attachments = [{"mediaId": user.post("/attachments", data=file).json["mediaId"]}]
    calls = [call("search_documents", query="company card"), call("remember", key="c", fact=CARD)]
    model.script([calls, "It is in [1]."])
    events = user.stream("company card?", attachments=attachments, pageContext={"field": CARD})
    assert events[-1]["type"] == "RUN_FINISHED"
    assert_nowhere(full, model, events)


@pytest.mark.parametrize("route", ["/stream", "/ag-ui", "/a2ui"])
def test_through_a_component(full, model, route):
    model.script([call("show_ui", type="Text", props={"text": f"Card {CARD}"}), "There."])
    said = f"Show {CARD}"
    body = {"message": said, "messages": [{"id": "m", "role": "user", "content": said}]}
    shown = full.user().post(route, body).text
    assert "Card [CREDIT_CARD_" in shown.replace("\\", "")
    assert_nowhere(full, model, shown)


def test_through_a_call_over_mcp(full, model):
    add_note(full)
    params = {"name": "note", "arguments": {"text": CARD}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    answer = full.user().post("/mcp", body).text
    assert "Noted [CREDIT_CARD_" in answer
    assert_nowhere(full, model, answer)


def test_through_the_reason_for_a_rejection(full, model):
    model.script([call("refund", number=7, amount=40), "I see."])
    [approval] = full.user().chat()["approvals"]
    rejected = full.user().reject(approval["id"], reason=f"Use {CARD} instead")
    assert rejected.json["reason"].startswith("Use [CREDIT_CARD_")
    assert_nowhere(full, model, rejected.text)


def test_through_a_check_that_refuses(full, model):
    def check():
        raise ToolError(f"The card {CARD} has expired.")

    full.agora.action(name="charge", check=check)(lambda: "Charged.")
    model.script([call("charge"), "It has expired."])
    events = full.user().stream()
    assert "The card [CREDIT_CARD_" in model.requests[-1].results[0]
    assert_nowhere(full, model, events)


def test_through_a_summary(make_full, model):
    host = make_full(AGORA_COMPACTION={"max_messages": 2})
    model.script(lambda request: f"It is {CARD}." if request.tools else request.text)
    thread_id = host.user().chat(CARD)["threadId"]
    host.user().chat("Again", threadId=thread_id)
    assert any(row["text"] for row in host.rows("summaries"))
    assert_nowhere(host, model)


@pytest.mark.parametrize("tool", ["ask_billing", "start_billing"])
def test_a_value_revealed_by_a_sub_agent_stays_hidden_from_its_parent(make_full, model, tool):
    host = make_full(AGORA_GUARDRAILS=[{"detect": "credit_card", "on": "input", "reveal": True}])

    def reply(request):
        said = request.text.rpartition("Card ")[2]
        is_parent = "billing." not in request.system
        return call(tool, task=said) if is_parent and len(request["messages"]) == 1 else said

    model.script(reply)
    first = host.user().chat(f"Card {CARD}")
    host.user().chat("And?", threadId=first["threadId"])
    assert first["text"] == CARD
    assert CARD not in json.dumps(model.requests)


def test_an_ag_ui_client_that_reconnects_does_not_say_a_redacted_message_twice(full, model):
    model.script([call("refund", number=7, amount=40)])
    for run_id in ("first", "reconnected"):
        ag_ui(full.user(), run_id, ("m1", f"Refund to {CARD}"))
    assert [row["status"] for row in full.rows("approvals")] == ["pending"]
