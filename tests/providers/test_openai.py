import sys
from decimal import Decimal

import pytest

from flask_agora.cost import Usage
from flask_agora.errors import ConfigurationError
from flask_agora.prices import Prices
from flask_agora.providers import OpenAIProvider, resolve
from flask_agora.providers.base import ProviderError
from flask_agora.providers.wire import event_data
from tests.support.model_server import answer, call


@pytest.fixture
def chat(chat_on):
    return chat_on("openai")


def delta(**fields):
    return {"type": "raw", "event": {"choices": [{"delta": fields}]}}


def reporting(**usage):
    counts = {"prompt_tokens": 100, "completion_tokens": 10}
    return answer("Hi", {"type": "raw", "event": {"usage": counts | usage}}, usage=Usage())


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.00022086, "cost_details": {"upstream_inference_cost": 0.0002}}, "0.00022086"),
        ({"cost": 0}, "0"),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, "0.3"),
        ({"cost": 0, "is_byok": True, "market_cost": 0.25}, "0.25"),
    ],
    ids=["credits", "free", "own key on OpenRouter", "own key on Vercel"],
)
def test_a_gateways_reported_cost_wins_over_any_price(chat, usage, cost):
    prices = Prices({"m": {"input": 99, "output": 99}})
    assert prices.cost("m", chat.turn(reporting(**usage)).usage) == (Decimal(cost), "provider")


@pytest.mark.parametrize(
    "usage", [{}, {"cost": -1}, {"cost": {"total": 1}}, {"cost": 0, "is_byok": True}]
)
def test_a_cost_that_is_missing_or_partial_is_not_taken_for_zero(chat, usage):
    assert chat.turn(reporting(**usage)).usage.reported_cost is None


def test_vercels_cache_writes_and_reasoning_outside_the_completion_are_counted(chat):
    reply = chat.turn(reporting(cache_creation_input_tokens=60, total_tokens=150))
    assert reply.usage == Usage(40, 50, cache_write_tokens=60)


def test_usage_is_estimated_when_the_server_reports_none(chat):
    chat.system = "word " * 400
    usage = chat.turn(answer("word " * 80, usage=Usage())).usage
    assert 500 <= usage.input_tokens < 600
    assert 100 <= usage.output_tokens < 120


def test_calls_count_when_the_server_says_stop_or_gives_them_one_index(chat):
    calls = [
        {"index": 0, "id": id, "function": {"name": "find", "arguments": f'{{"n": "{id}"}}'}}
        for id in "ab"
    ]
    reply = chat.turn(answer(delta(tool_calls=calls), stop="end_turn"))
    assert [part["arguments"] for part in reply.parts] == [{"n": "a"}, {"n": "b"}]


def test_signed_reasoning_from_a_gateway_goes_back_whole(chat):
    pieces = [{"text": "Let "}, {"text": "me."}, {"signature": "sig"}]
    kind = {"type": "reasoning.text", "index": 0}
    signed = {"index": 0, "id": "a", "function": {"name": "find"}, "extra_content": {"g": "sig"}}
    deltas = [delta(reasoning=p.get("text"), reasoning_details=[kind | p]) for p in pieces]
    chat.turn([*deltas, delta(tool_calls=[signed])])
    chat.step("Done.")
    sent = chat.sent["messages"][2]
    assert sent["reasoning_details"] == [kind | {"text": "Let me.", "signature": "sig"}]
    assert sent["tool_calls"][0]["extra_content"] == {"g": "sig"}


def test_call_ids_take_the_form_that_mistral_insists_on(chat):
    chat.turn([call("find") | {"id": id} for id in ("toolu_from_elsewhere", "abcDEF123")])
    chat.provider = chat.build("devstral-small")
    chat.step("Done.")
    changed, kept = (call["id"] for call in chat.sent["messages"][2]["tool_calls"])
    assert (len(changed), changed.isalnum(), kept) == (9, True, "abcDEF123")


def test_a_refusal_is_shown_and_marked(chat):
    reply = chat.turn(delta(refusal="I cannot."))
    assert (reply.parts[0]["text"], reply.stop) == ("I cannot.", "refusal")


@pytest.mark.parametrize(
    ("model", "field"), [("gpt-5", "max_completion_tokens"), ("gpt-oss:20b", "max_tokens")]
)
def test_the_output_cap_has_the_name_that_the_server_obeys(chat, model, field):
    chat.provider = chat.build(model, effort="low", options={"temperature": 0})
    chat.turn(max_tokens=1234)
    assert (chat.sent[field], chat.sent["reasoning_effort"]) == (1234, "low")
    assert chat.sent["temperature"] == 0


def test_openais_key_goes_only_to_the_server_of_the_environment(chat, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.server.url}/v1")
    chat.turn()
    assert "openai-key" not in chat.sent.headers["authorization"]
    chat.provider = resolve("openai:some-model")
    chat.turn()
    assert chat.sent.headers["authorization"] == "Bearer openai-key"


def test_a_missing_key_is_named(chat):
    with pytest.raises(ProviderError, match="OPENAI_API_KEY"):
        OpenAIProvider("gpt-5")._build_client(None)


def test_a_hosts_azure_client_is_used(chat):
    from openai import AzureOpenAI

    client = AzureOpenAI(azure_endpoint=chat.server.url, api_version="v", azure_ad_token="fake")
    chat.provider = OpenAIProvider("shop", client=client)
    assert chat.turn(call("find")).stop == "calls"
    assert chat.sent.path == "/openai/deployments/shop/chat/completions?api-version=v"


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ConfigurationError, match=r"flask-agora\[openai\]"):
        resolve("openai:gpt-5")


def test_events_are_the_same_however_the_network_splits_them():
    stream = ': comment\r\nevent: a\r\ndata: "é"\r\n\r\ndata:2\n\n'.encode()
    for size in range(1, len(stream)):
        chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
        assert [data.strip().decode() for data in event_data(chunks)] == ['"é"', "2"]
