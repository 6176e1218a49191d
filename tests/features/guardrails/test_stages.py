"""A rule for one stage covers all that a user writes, or all that the model shows."""

import io

import pytest
from PIL import Image
from pydantic import BaseModel

from tests.support.model_server import call
from tests.together.test_redaction import CARD, FORM, assert_nowhere

EMAIL = "ana@example.com"


@pytest.fixture
def guarded(make_host):
    def make(**rule):
        rules = [{"detect": "credit_card", "on": "input"} | rule]
        return make_host(AGORA_GUARDRAILS=rules, AGORA_MEMORY=True, AGORA_GENUI=True, ask=True)

    return make


def attach_picture(user, name):
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    uploaded = user.post("/attachments", data={"file": (io.BytesIO(picture.getvalue()), name)})
    return [{"mediaId": uploaded.json["mediaId"]}]


def test_the_name_of_an_attached_file_is_redacted(guarded, model):
    host, prompts = guarded(), []
    host.runtime.hooks.prompt.append(lambda run, request: prompts.append(request.messages))
    user = host.user()
    sent = user.chat(attachments=attach_picture(user, f"card {CARD}.png"))
    [file] = user.messages(sent["threadId"])[0]["metadata"]["attachments"]
    assert file["name"].startswith("card [CREDIT_CARD_")
    assert [part["name"] for part in prompts[0][0].parts if "data" in part] == [file["name"]]
    assert CARD not in str([host.rows("messages"), host.rows("runs"), model.requests])


def test_the_name_of_an_attached_file_can_block_its_message(guarded, model):
    user = guarded(action="block").user()
    refused = user.chat(attachments=attach_picture(user, f"{CARD}.png"), expect=422)
    assert (refused["code"], model.requests) == ("input_blocked", [])


def test_an_answer_to_a_form_is_input(guarded, model):
    host = guarded()
    model.script([call("ask", **FORM), "Thanks."])
    [form] = host.user().chat()["questions"]
    host.user().post(f"/questions/{form['id']}/answer", {"answers": {"card": CARD}})
    assert "[CREDIT_CARD_" in model.requests[-1].results[0]
    assert_nowhere(host, model)


def test_a_blocked_answer_leaves_its_form_open(guarded, model):
    host = guarded(action="block")
    model.script([call("ask", **FORM), "Thanks."])
    path = f"/questions/{host.user().chat()['questions'][0]['id']}/answer"
    assert host.user().post(path, {"answers": {"card": CARD}}).json["code"] == "input_blocked"
    assert host.user().post(path, {"answers": {"card": "Blue"}}).json["status"] == "answered"
    assert_nowhere(host, model)


def test_titles_comments_and_memories_are_input(guarded, model):
    host = guarded()
    user = host.user()
    thread_id = user.chat()["threadId"]
    rating = f"/threads/{thread_id}/messages/{user.messages(thread_id)[-1]['id']}/feedback"
    responses = [
        user.patch(f"/threads/{thread_id}", {"title": f"About {CARD}"}).text,
        user.post(rating, {"value": "down", "comment": f"Use {CARD}"}).text,
        user.post("/memories", {"key": CARD, "text": f"I pay with {CARD}"}).text,
    ]
    assert all("[CREDIT_CARD_" in response for response in responses)
    assert_nowhere(host, model, responses)


def test_a_restorable_value_in_a_memory_reaches_its_tool_but_not_the_model(guarded, model):
    host, mailed = guarded(detect="email", restore="mail"), []

    @host.agora.tool
    def mail(to: str) -> str:
        mailed.append(to)
        return f"Sent to {to}"

    def reply(request):
        said = str(request)
        return "Sent." if request.results else call("mail", to=said[said.index("[EMAIL") :][:18])

    host.user().post("/memories", {"text": f"My address is {EMAIL}"})
    model.script(reply)
    host.user().chat()
    assert mailed == [EMAIL]
    assert EMAIL not in str([model.requests, host.rows("messages")])


@pytest.mark.parametrize(
    ("decision", "body"), [("approve", {"arguments": {"text": CARD}}), ("reject", {"reason": CARD})]
)
def test_what_a_decider_writes_is_input_for_the_model(guarded, model, decision, body):
    host = guarded(reveal=True)

    @host.agora.action
    def note(text: str) -> None:
        pass

    model.script([call("note", text="Hello"), "Done."])
    [approval] = host.user().chat()["approvals"]
    host.user().post(f"/approvals/{approval['id']}/{decision}", body)
    assert "[CREDIT_CARD_" in model.requests[-1].results[0]
    assert CARD not in str(model.requests)


@pytest.mark.parametrize(
    "shown",
    [call("ask", **FORM, preamble=CARD), call("show_ui", type="Text", props={"text": CARD})],
    ids=["form", "component"],
)
def test_forms_and_components_are_output(guarded, model, shown):
    host = guarded(on="output")
    model.script([shown, "There."])
    events = host.user().stream()
    assert "[CREDIT_CARD_" in str(events)
    assert_nowhere(host, model, events)


def test_a_typed_result_is_output(guarded, model):
    class Payment(BaseModel):
        card: str

    host = guarded(on="output")
    model.script([call("final_answer", card=CARD)])
    result = host.agora.ask("Which card?", actor=host.actors["customer"], output=Payment)
    assert result.output.card.startswith("[CREDIT_CARD_")
    assert_nowhere(host, model)


def test_a_value_that_a_detached_agent_reveals_stays_hidden_from_its_parent(make_host, model):
    rule = {"detect": "credit_card", "on": "tool_result", "reveal": True}
    host = make_host(AGORA_GUARDRAILS=[rule], detaches_to=["billing"])
    host.agora.agent("billing", instructions="You do billing.")
    host.agora.tool(name="card")(lambda: CARD)

    def reply(request):
        if "billing." in request.system:
            return request.results[0] if request.results else call("card")
        return call("start_billing", task="Go") if len(request["messages"]) == 1 else "Fine."

    model.script(reply)
    thread_id = host.user().chat()["threadId"]
    host.user().chat("And?", threadId=thread_id)
    assert CARD in str(host.user().messages(thread_id))
    assert CARD not in str(model.requests)
