import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from flask import abort

from flask_agora import ToolError, current_run
from flask_agora.values.cost import Usage
from tests.support.agui import shown, text_of
from tests.support.model_server import answer, call, http_error, redacted, thinking


def test_chat_answers_with_text_ids_and_usage(host, model):
    model.script([answer("Hello there.", usage=Usage(10, 100, 5000, 1000))])
    result = host.user().chat("Hi")
    assert (result["status"], result["text"]) == ("completed", "Hello there.")
    assert result["approvals"] == []
    assert result["usage"] == {
        "inputTokens": 10,
        "outputTokens": 100,
        "cacheReadTokens": 5000,
        "cacheWriteTokens": 1000,
        "costUsd": 0.00678,
    }
    assert host.user().get(f"/runs/{result['runId']}").json == result


def test_a_second_turn_sees_the_first(host, model):
    model.script(["One.", "Two."])
    first = host.user().chat("First")
    host.user().chat("Second", threadId=first["threadId"])
    assert [block["text"] for block in model.requests[1].blocks("text")] == [
        "First",
        "One.",
        "Second",
    ]


def test_the_stream_carries_reasoning_calls_results_and_text(host, model):
    host.agora.tool(name="find")(lambda number: {"state": "shipped"})
    model.script([[thinking("Let me see"), "Looking.", call("find", number=7)], "It has shipped."])
    events = host.user().stream()
    assert shown(events) == ["Looking.", "It has shipped."]
    [result] = [event for event in events if event["type"] == "TOOL_CALL_RESULT"]
    assert result["content"] == '{"state":"shipped"}'
    assert "REASONING_MESSAGE_CONTENT" in [event["type"] for event in events]
    assert events[-1]["outcome"] == {"type": "success"}
    stored = host.user().messages(events[0]["threadId"])
    assert [m["role"] for m in stored] == ["user", "reasoning", "assistant", "tool", "assistant"]
    assert stored[3]["id"] == result["messageId"]


def test_deltas_are_merged_but_the_first_goes_alone(host, model):
    words = " ".join(f"w{i}" for i in range(300))
    model.script([words])
    events = host.user().stream()
    deltas = [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
    assert text_of(events) == words
    assert deltas[0].strip() == "w0"
    assert len(deltas) < 150


def test_results_may_hold_dates_decimals_and_dataclasses(host, model):
    @dataclass
    class Order:
        total: Decimal
        placed: datetime

    host.agora.tool(name="find")(lambda: [Order(Decimal("1.10"), datetime(2027, 1, 2, tzinfo=UTC))])
    model.script([call("find"), "Ok."])
    host.user().chat()
    assert model.requests[1].results == ['[{"total":"1.10","placed":"2027-01-02T00:00:00Z"}]']


@pytest.mark.parametrize(
    ("fail", "told"),
    [
        (lambda: exec("raise E('No such order')", {"E": ToolError}), "No such order"),
        (lambda: abort(404, "Not yours"), "Not Found: Not yours"),
        (lambda: {}["secret"], "The tool failed with an internal error."),
    ],
)
def test_the_model_reads_only_errors_meant_for_it(host, model, fail, told):
    host.agora.tool(name="find")(fail)
    model.script([call("find"), "Sorry."])
    events = host.user().stream()
    assert model.requests[1].results == [told]
    assert "secret" not in str(events)


def test_invalid_arguments_and_unknown_tools_go_back_to_the_model(host, model):
    ran = host.add_refund()
    model.script([[call("refund", number="x", amount=1, extra=1), call("nothing")], "Sorry."])
    assert host.user().chat()["approvals"] == []
    invalid, unknown = model.requests[1].results
    assert "number: " in invalid
    assert "extra: " in invalid
    assert "no tool named 'nothing'" in unknown
    assert ran == []


def test_a_tool_that_the_actor_lacks_the_role_for_is_neither_offered_nor_run(host, model):
    ran = []
    host.agora.tool(name="books", roles=["finance"])(lambda: ran.append(1))
    host.agora.tool(name="find")(lambda: "ok")
    model.script([call("books"), "Sorry."])
    host.user().chat()
    assert model.requests[0].tools == ["find"]
    assert ran == []


def test_the_reads_of_a_step_run_side_by_side(host, model):
    meeting = threading.Barrier(3, timeout=30)
    host.agora.tool(name="find")(lambda number: meeting.wait() * 0 + number)
    model.script([[call("find", number=n) for n in (1, 2, 3)], "Ok."])
    host.user().chat()
    assert model.requests[1].results == ["1", "2", "3"]


def test_a_read_that_times_out_does_not_hold_up_the_run(host, model):
    never = threading.Event()
    host.agora.tool(name="slow", timeout=0.05)(lambda: never.wait(30))
    model.script([call("slow"), "Ok."])
    assert host.user().chat()["status"] == "completed"
    never.set()
    assert "timed out" in model.requests[1].results[0]


def test_the_last_step_has_tools_switched_off(make_host, model):
    host = make_host(AGORA_MAX_STEPS=3)
    host.agora.tool(name="find")(lambda: "more")
    model.script(lambda request: "Enough." if "tool_choice" in request else call("find"))
    assert host.user().chat()["text"] == "Enough."
    assert [r.get("tool_choice") for r in model.requests] == [None, None, {"type": "none"}]


def test_thinking_is_replayed_verbatim_after_a_wait_in_another_runtime(make_host, model):
    first, second = make_host(), make_host()
    first.add_refund()
    ran = second.add_refund()
    blocks = [thinking("One"), redacted(), thinking("Two"), call("refund", number=7, amount=1)]
    model.script([blocks, "Done."])
    [approval] = first.user().chat()["approvals"]
    second.user().approve(approval["id"])
    replayed = model.requests[1]["messages"][1]["content"]
    kinds = ["thinking", "redacted_thinking", "thinking", "tool_use"]
    assert [block["type"] for block in replayed] == kinds
    assert len(ran) == 1


@pytest.mark.parametrize("stop", ["max_tokens", "refusal", "model_context_window_exceeded"])
def test_a_call_in_a_reply_that_was_cut_short_is_not_run(host, model, stop):
    ran = []
    host.agora.tool(name="find")(lambda: ran.append(1))
    model.script([answer("Partly", call("find"), stop=stop), "Again.", "Again."])
    events = host.user().stream()
    assert events[-1]["type"] == ("RUN_ERROR" if stop == "refusal" else "RUN_FINISHED")
    assert ran == []
    assert host.user().chat(threadId=events[0]["threadId"])["text"] == "Again."


def test_an_empty_reply_leaves_a_thread_that_can_be_sent(host, model):
    model.script([[], "Now."])
    first = host.user().chat()
    assert (first["status"], first["text"]) == ("completed", "")
    assert host.user().chat(threadId=first["threadId"])["text"] == "Now."


@pytest.mark.parametrize("fault", ["error", "cut", "end"])
def test_a_fault_in_mid_stream_is_retried_and_a_snapshot_replaces_the_attempt(host, model, fault):
    model.script([answer("a b c d e f g h i j k", fault=fault, after=10), "The real answer."])
    events = host.user().stream()
    assert "MESSAGES_SNAPSHOT" in [event["type"] for event in events]
    assert shown(events) == ["The real answer."]
    assert sorted(row["outcome"] for row in host.rows("ledger")) == ["failed", "ok"]


def test_retries_are_bounded_and_the_thread_survives(host, model):
    model.script([http_error(529, retry_after=0)] * 3 + ["Back."])
    failed = host.user().chat(expect=502)
    assert failed["status"] == "failed"
    assert len(model.requests) == 3
    assert host.user().chat(threadId=failed["threadId"])["text"] == "Back."


def test_a_missing_key_is_named(host, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "ANTHROPIC_API_KEY" in host.user().chat(expect=502)["message"]


@pytest.mark.parametrize(("name", "sent"), [("shop.progress", True), ("agora.approval", False)])
def test_a_tool_sends_events_of_its_own_but_none_under_our_names(host, model, name, sent):
    @host.agora.tool
    def count() -> None:
        """Count the stock."""
        current_run.emit(name, {"done": 3})

    model.script([call("count"), "Counted."])
    custom = [(e["name"], e["value"]) for e in host.user().stream() if e["type"] == "CUSTOM"]
    assert custom == [(name, {"done": 3})] * sent
