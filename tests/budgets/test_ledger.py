"""Every attempt is recorded, however it ended and whatever it was for."""

import pytest

from flask_agora import signals
from flask_agora.loop import metering
from flask_agora.loop.model_calls import ModelCalls
from flask_agora.messages import Message, text_part
from flask_agora.providers import OpenAIProvider
from flask_agora.providers.base import ModelRequest
from flask_agora.values.cost import Usage
from flask_agora.values.errors import Refusal
from tests.providers.other_apis import ChatCompletions
from tests.support.crashes import freeze
from tests.support.host import Host
from tests.support.model_server import Hold, ModelServer, answer, call, http_error, thinking
from tests.support.processes import wait_until

SCOPE = {"tenant": "a", "owner": "7"}
QUOTA = {"actor": {"day": {"tokens": 5000}}}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(metering, "_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def other_api():
    with ModelServer(handler=ChatCompletions) as server:
        server.provider = OpenAIProvider("other", base_url=server.url)
        yield server
        assert not server.refused


def ledger(host, *columns):
    rows = sorted(host.rows("ledger"), key=lambda row: row["id"])
    return [tuple(row[name] for name in columns) for row in rows]


def summary_request():
    return ModelRequest("Summarize.", [Message("user", [text_part("A long story.")])], [], 2000)


def test_cost_and_source_are_exact_and_frozen_when_written(make_host, model):
    prices = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
    host = make_host(AGORA_PRICES={"claude-sonnet-4-6": prices})
    model.script(lambda request: answer("Hi", usage=Usage(10, 100, 5000, 1000)))
    assert host.user().chat()["usage"] == {
        "inputTokens": 10,
        "outputTokens": 100,
        "cacheReadTokens": 5000,
        "cacheWriteTokens": 1000,
        "costUsd": 0.00678,
    }
    host.runtime.prices.set("claude-sonnet-4-6", {"input": 1, "output": 1})
    host.user().chat()
    assert ledger(host, "cost", "cost_source") == [
        (6780 * 10**6, "config"),
        (6110 * 10**6, "console"),
    ]


def test_an_unpriced_call_costs_null_and_its_tokens_count(make_host):
    host = make_host(AGORA_MODEL="home-made")
    assert host.user().chat()["usage"]["costUsd"] is None
    assert ledger(host, "cost", "cost_source") == [(None, None)]
    assert host.user().get("/quota").json["windows"][0]["usedTokens"] > 0


def test_refused_and_broken_attempts_are_recorded_with_what_they_used(host, model):
    broken = answer(thinking("word " * 80), "x", fault="error", after=80, usage=Usage(300, 900))
    model.script([http_error(529), broken, answer("Done.", usage=Usage(300, 5))])
    assert host.user().chat()["usage"]["outputTokens"] == 105
    assert ledger(host, "outcome", "input_tokens", "output_tokens") == [
        ("failed", 0, 0),
        ("failed", 300, 100),
        ("ok", 300, 5),
    ]


def test_cancelling_before_usage_is_reported_does_not_make_a_call_free(make_host, other_api):
    host, hold = make_host(AGORA_MODEL=other_api.provider, **Host.LIVE), Hold()
    other_api.script([answer("word " * 40 + "last more", hold=hold, after=41)])
    with host.user().events("POST", "/stream", {"message": "word " * 800}) as stream:
        run_id = stream.until("RUN_STARTED")["runId"]
        stream.until(lambda event: "last" in event.get("delta", ""))
        usage = host.user().post(f"/runs/{run_id}/cancel").json["usage"]
    hold.release()
    assert (usage["inputTokens"], usage["outputTokens"]) == pytest.approx((1000, 50), rel=0.05)
    assert ledger(host, "outcome") == [("cancelled",)]


def test_after_its_attempts_a_run_moves_to_the_fallback_and_stays(make_host, model, other_api):
    host = make_host(AGORA_FALLBACK_MODEL=other_api.provider, AGORA_MODEL_ATTEMPTS=2)
    host.agora.tool(lambda: "ok", name="look", description="Look.")
    model.script([[thinking("Private."), call("look")], http_error(500), http_error(529), "Back."])
    other_api.script([call("look"), "From the other."])
    done = host.user().chat()
    assert done["text"] == "From the other."
    assert "Private" not in str(other_api.requests)
    assert [(name[:6], outcome) for name, outcome in ledger(host, "model", "outcome")] == [
        ("claude", "ok"),
        *[("claude", "failed")] * 2,
        *[("other", "ok")] * 2,
    ]
    assert host.user().chat(threadId=done["threadId"])["text"] == "Back."


def test_a_long_retry_after_is_not_waited_for_or_cut_short(make_host, model):
    model.script([http_error(429, retry_after=3600)] * 2 + ["Fallback."])
    assert make_host().user().chat(expect=502)["code"] == "model_busy"
    assert make_host(AGORA_FALLBACK_MODEL="claude-y").user().chat()["text"] == "Fallback."


def test_a_refused_key_does_not_fall_back_on_another_account(make_host, model):
    model.script([http_error(401)])
    failed = make_host(AGORA_FALLBACK_MODEL="claude-y").user().chat(expect=502)
    assert (failed["code"], len(model.requests)) == ("model_unauthorized", 1)


def test_a_call_outside_a_turn_is_budgeted_retried_and_recorded(make_host, model):
    host, told = make_host(AGORA_QUOTA=QUOTA), []
    model.script([http_error(529), answer("Short.", usage=Usage(2000, 2000))])
    with signals.usage_recorded.connected_to(lambda app, entry: told.append(entry["outcome"])):
        reply = host.runtime.parts.get(ModelCalls).ask(SCOPE, summary_request(), "summary")
    assert (reply.parts, told) == ([text_part("Short.")], ["failed", "ok"])
    assert ledger(host, "purpose", "run_id") == [("summary", None)] * 2
    with pytest.raises(Refusal, match="budget"):
        host.runtime.parts.get(ModelCalls).ask(SCOPE, summary_request(), "summary")
    assert not host.rows("holds")


def test_a_process_that_keeps_dying_in_a_call_cannot_overrun_the_budget(make_host, model):
    options = Host.LIVE | {"AGORA_QUOTA": QUOTA, "AGORA_MAX_TOKENS": 2000}
    hosts, hold = [make_host(**options) for _ in range(3)], Hold()
    model.script(lambda request: answer("Never seen.", hold=hold))
    for host in hosts:
        freeze(host)
    with hosts[0].user().events("POST", "/stream", {"message": "Go"}) as stream:
        run_id = stream.until("RUN_STARTED")["runId"]
    for calls, host in enumerate(hosts[1:], 1):
        hold.wait(calls)
        host.expire_leases()
        host.sweep()
    assert hosts[0].user().wait_for(f"/runs/{run_id}", "failed")["code"] == "quota_exceeded"
    hold.release()
    assert ledger(hosts[0], "outcome", "cost") == [("lost", None)] * 2
    assert 4000 < hosts[0].user().get("/quota").json["windows"][0]["usedTokens"] <= 5000


def test_a_call_that_is_handed_over_at_a_deploy_is_charged_only_what_it_used(make_host, model):
    old, new = (make_host(**Host.LIVE, AGORA_QUOTA=QUOTA) for _ in range(2))
    hold = Hold()
    cut = answer("Cut off", hold=hold, after=1, usage=Usage(300, 9))
    model.script([cut, answer("Done.", usage=Usage(300, 5))])
    with old.user().events("POST", "/stream", {"message": "Go"}) as stream:
        run_id = stream.until("RUN_STARTED")["runId"]
        stream.until("TEXT_MESSAGE_CONTENT")
        old.runtime.drain(0)
    new.sweep()
    hold.release()
    assert new.user().wait_for(f"/runs/{run_id}", "completed")["usage"]["costUsd"] > 0
    assert ledger(new, "outcome") == [("cancelled",), ("ok",)]
    assert new.user().get("/quota").json["windows"][0]["usedTokens"] == 606


def test_a_silent_call_outside_a_turn_keeps_its_hold(make_host, model):
    host = make_host(AGORA_QUOTA=QUOTA, AGORA_LEASE_SECONDS=1)

    def think_until_renewed(request):
        [first] = host.rows("holds")
        wait_until(lambda: host.rows("holds")[0]["expires_at"] > first["expires_at"])
        return "Late."

    model.script(think_until_renewed)
    host.runtime.parts.get(ModelCalls).ask(SCOPE, summary_request(), "summary")
    assert ledger(host, "outcome") == [("ok",)]


def test_a_lapsed_hold_is_given_back_once_even_if_its_call_ends_after_all(make_host, model, clock):
    clock("2027-03-01T12:00:00Z")
    host, held = make_host(AGORA_QUOTA=QUOTA), []
    freeze(host)

    def outlast_the_hold(request):
        for moment in ("12:00:20", "12:05:00"):
            clock(f"2027-03-01T{moment}Z")
            host.sweep()
            held.append(sum(row["held_tokens"] for row in host.rows("budgets")))
        return "Late."

    model.script(outlast_the_hold)
    host.runtime.parts.get(ModelCalls).ask(SCOPE, summary_request(), "summary")
    assert held[0] > 2000
    assert held[1] == 0
    assert ledger(host, "outcome") == [("lost",), ("ok",)]


def test_a_call_inside_a_turn_is_not_blocked_by_the_turns_own_hold(make_host, model):
    host = make_host(AGORA_QUOTA=QUOTA)
    host.runtime.hooks.prompt.append(
        lambda run, request: host.runtime.parts.get(ModelCalls).ask_in_turn(
            run, summary_request(), "summary"
        )
    )
    model.script([answer("Short.", usage=Usage(100, 10)), answer("Done.", usage=Usage(20, 2))])
    done = host.user().chat()
    assert (done["text"], done["usage"]["inputTokens"]) == ("Done.", 120)
    assert ledger(host, "purpose") == [("summary",), ("chat",)]
    assert model.requests[0]["max_tokens"] == 2000


def test_embeddings_with_no_owner_are_charged_to_the_tenant(host):
    scope = {"tenant": "a", "owner": ""}
    model = "text-embedding-3-small"
    with host.runtime.parts.get(ModelCalls).embedding(scope, None, model, 1, wait=False) as attempt:
        attempt.usage = Usage(10**6)
    assert [(r["kind"], r["day_cost"]) for r in host.rows("budgets")] == [("tenant", 2 * 10**10)]
