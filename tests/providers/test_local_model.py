"""A real model behind both providers. Needs `llama-server` on the PATH, and a 270 MB download."""

import shutil
import socket
import subprocess
import time

import httpx2
import pytest

from flask_agora.messages import Message, text_part
from flask_agora.providers import AnthropicProvider, OpenAIProvider
from flask_agora.providers.base import ModelRequest, PromptTooLong, TextDelta

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("install llama.cpp, for example from conda-forge")
    from tests.providers.smollm import write_gguf

    model = tmp_path_factory.mktemp("model") / "smollm2.gguf"
    write_gguf(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --offline --ctx-size 1024 --temp 0 --threads 1"
    with subprocess.Popen(["llama-server", "--model", model, *options.split()]) as server:
        try:
            while not ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
    model.unlink()


def ready(url):
    try:
        return httpx2.get(url).is_success
    except httpx2.ConnectError:
        return False


@pytest.fixture(params=["anthropic", "openai"])
def provider(request, url, monkeypatch):
    if request.param == "openai":
        return OpenAIProvider("smollm2", base_url=f"{url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    return AnthropicProvider("smollm2", api_key="none")


def ask(provider, text, max_tokens=64):
    request = ModelRequest("Be brief.", [Message("user", [text_part(text)])], [], max_tokens)
    return list(provider.stream(request))


def test_a_real_model_streams_an_answer(provider):
    *chunks, reply = ask(provider, "What is the capital of France?")
    deltas = [chunk.text for chunk in chunks if isinstance(chunk, TextDelta)]
    assert len(deltas) > 1
    assert "Paris" in "".join(deltas) == reply.parts[0]["text"]
    assert reply.stop == "end"
    assert 15 < reply.usage.prompt_tokens < 40


def test_a_real_model_obeys_the_output_cap(provider):
    reply = ask(provider, "Tell a long story.", max_tokens=5)[-1]
    assert (reply.stop, reply.usage.output_tokens) == ("length", 5)


def test_a_real_server_reports_a_prompt_that_is_too_long(provider):
    with pytest.raises(PromptTooLong):
        ask(provider, "word " * 3000)
