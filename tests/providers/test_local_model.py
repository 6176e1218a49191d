"""A real model behind both providers. Needs `llama-server` on the PATH, and a 270 MB download."""

import contextlib
import shutil

import pytest

from flask_agora.messages import Message, text_part
from flask_agora.providers import AnthropicProvider, OpenAIProvider
from flask_agora.providers.base import ModelRequest, PromptTooLong
from tests.support.agui import text_of
from tests.support.host import Host
from tests.support.services import WebServer, free_port, wait_until

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("install llama.cpp, for example from conda-forge")
    from tests.providers.smollm import write_gguf

    model = tmp_path_factory.mktemp("model") / "smollm2.gguf"
    write_gguf(model)
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --offline --ctx-size 1024 --temp 0 --threads 1"
    with WebServer(["llama-server", "--model", model, *options.split()], port) as server:
        with server.client() as client:
            wait_until(lambda: client.get("/health").is_success, 120)
        yield server.url
    model.unlink()


@pytest.fixture(params=["anthropic", "openai"])
def provider(request, url, monkeypatch):
    if request.param == "openai":
        return OpenAIProvider("smollm2", base_url=f"{url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    return AnthropicProvider("smollm2", api_key="none")


def ask(provider, text, max_tokens=64):
    request = ModelRequest("Be brief.", [Message("user", [text_part(text)])], [], max_tokens)
    return list(provider.stream(request))


def test_a_real_model_streams_a_turn_and_remembers_it_in_the_next(provider, tmp_path):
    with contextlib.closing(Host(tmp_path, AGORA_MODEL=provider, AGORA_MAX_TOKENS=64)) as host:
        events = host.user().stream("What is the capital of France?")
        again = host.user().chat("Which city did you name?", threadId=events[0]["threadId"])
        first, second = sorted(host.rows("ledger"), key=lambda row: row["id"])
    assert "Paris" in text_of(events)
    assert sum(event["type"] == "TEXT_MESSAGE_CONTENT" for event in events) > 1
    assert "Paris" in again["text"]
    assert (first["outcome"], second["outcome"]) == ("ok", "ok")
    assert 15 < first["input_tokens"] + first["cache_read_tokens"] < 80


def test_a_real_model_obeys_the_output_cap(provider):
    reply = ask(provider, "Tell a long story.", max_tokens=5)[-1]
    assert (reply.stop, reply.usage.output_tokens) == ("length", 5)


def test_a_real_server_reports_a_prompt_that_is_too_long(provider):
    with pytest.raises(PromptTooLong):
        ask(provider, "word " * 3000)
