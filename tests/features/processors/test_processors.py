import json

import pytest

from flask_agora import OutputRejected, current_actor, current_run
from tests.support.model_server import Hold, answer, call, thinking

LONG = "Some words that nobody minds at all. " * 8


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def test_context_goes_with_its_own_message_and_is_never_shown(host, model):
    @host.agora.context_provider
    def page(actor):
        return current_run.page_context and f"{actor.name} is on {current_run.page_context}"

    user = host.user()
    thread_id = user.chat("One", pageContext="/cart")["threadId"]
    user.chat("Two", threadId=thread_id)
    texts = [block["text"] for block in model.requests[-1].blocks("text")]
    assert texts == ["Customer is on /cart", "One", "Hello.", "Two"]
    assert "/cart" not in json.dumps(user.messages(thread_id))


def test_an_input_processor_rewrites_a_copy_at_each_step(host, model):
    @host.agora.tool
    def look() -> str:
        return "Seen"

    @host.agora.input_processor
    def mark(request):
        request.system = f"For {current_actor.name}"
        request.messages[0].parts[0]["text"] += "!"

    model.script([call("look"), "Done."])
    thread_id = host.user().chat("Hi")["threadId"]
    assert [(r.system, r.text) for r in model.requests] == [("For Customer", "Hi!")] * 2
    assert host.user().messages(thread_id)[0]["content"] == "Hi"


@pytest.mark.parametrize("processor", [lambda request: 1 / 0, lambda request: "A new prompt"])
def test_the_model_is_not_called_if_an_input_processor_fails(host, model, processor):
    host.agora.input_processor(processor)
    host.user().chat(expect=502)
    assert not model.requests


def test_output_processors_replace_in_order_what_is_streamed_and_stored(host, model):
    host.agora.output_processor(lambda text: text.replace("cheap", "good value"))
    host.agora.output_processor(lambda text: None)
    host.agora.output_processor(str.upper)
    model.script([[thinking("It is cheap"), "It is ", "cheap."], "Yes."])
    user = host.user()
    events = user.stream()
    stored = user.messages(events[0]["threadId"])
    assert text_of(events) == stored[-1]["content"] == "IT IS GOOD VALUE."
    assert "cheap" not in json.dumps([events, stored])
    user.chat(threadId=events[0]["threadId"])
    assert model.requests[-1].blocks("thinking")


def test_a_rejected_answer_is_paid_for_but_not_shown_stored_or_acted_on(host, model):
    ran = []
    host.agora.tool(name="look")(lambda: ran.append(1))

    @host.agora.output_processor
    def refuse(text):
        raise OutputRejected("Not today.")

    model.script([[LONG, call("look")]])
    events = host.user().stream()
    assert (events[-1]["code"], events[-1]["message"]) == ("output_rejected", "Not today.")
    assert "nobody" not in json.dumps([events, host.rows("messages"), host.rows("runs")])
    assert not ran
    assert host.rows("ledger")[0]["output_tokens"] > 50


def test_with_a_lookback_the_answer_streams_before_it_ends(live, model):
    live.agora.output_processor(lookback=10)(lambda text: text.replace("nobody minds", "*"))
    hold = Hold()
    model.script([answer(LONG, hold=hold, after=30)])
    with live.user().events("POST", "/stream", {"message": "Hi"}) as stream:
        stream.until("TEXT_MESSAGE_CONTENT")
        hold.release()
        stream.until("RUN_FINISHED")
    assert text_of(stream.seen) == LONG.replace("nobody minds", "*")


def test_a_processor_that_takes_back_what_was_sent_fails_the_run(host, model, caplog):
    host.agora.output_processor(lookback=4)(lambda text: f"{len(text)} {text}")
    model.script([LONG])
    host.user().chat(expect=502)
    assert "Raise its lookback" in caplog.text


def test_a_schema_that_an_input_processor_changes_is_changed_for_that_request_alone(host, model):
    host.add_refund()

    @host.agora.input_processor
    def name_the_user(request):
        request.tools[0].schema["properties"][f"of_{current_actor.id}"] = {"type": "string"}

    host.user().chat()
    host.user("neighbour").chat()
    assert ["of_7" in str(request) for request in model.requests] == [True, False]
