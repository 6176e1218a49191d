"""Any server that speaks OpenAI's Chat Completions API, through the official SDK."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from flask_agora.messages import Json
from flask_agora.providers import failures, wire
from flask_agora.providers.base import Chunk, ModelRequest
from flask_agora.providers.clients import ApiKey, Clients, connection_pool
from flask_agora.providers.openai_prompt import request_body
from flask_agora.providers.openai_reply import ReplyReader
from flask_agora.values.errors import ConfigurationError

_OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_NO_KEY = "none"


class OpenAIProvider:
    """One model on OpenAI, on a gateway such as OpenRouter, or on a local server.

    :param base_url: Default: ``OPENAI_BASE_URL``, or else OpenAI.
    :param api_key: A key, or a function from a tenant to its key. ``OPENAI_API_KEY`` is the
        default, except with ``base_url``: OpenAI's key is not sent to another server.
    :param client: An SDK client such as ``AzureOpenAI()``, or a function that builds one.
    :param effort: The API's ``reasoning_effort``.
    :param options: More fields for each request's body, such as ``temperature``.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey = None,
        client: Any = None,
        effort: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if find_spec("openai") is None:
            raise ConfigurationError(
                f"The model {model!r} needs the openai package: pip install 'flask-agora[openai]'."
            )
        if client is not None and base_url is not None:
            raise ConfigurationError("Give a provider `client` or `base_url`, not both.")
        self.model = wire.model_id(model)
        self._base_url = base_url
        self._clients = Clients(client, api_key, self._build_client)
        self._hosts_client = client is not None
        self._fields: Json = {
            "model": model,
            "stream": True,
            **({"reasoning_effort": effort} if effort else {}),
            **(options or {}),
        }

    def __repr__(self) -> str:
        return f"OpenAIProvider({self.model!r})"

    def check(self) -> None:
        """For ``flask agora check``: raise if the key is missing."""
        self._clients.check()

    def warm(self) -> None:
        """Import the SDK and build the client, so that the first turn need not."""
        self._clients.warm()

    def stream(self, request: ModelRequest) -> Iterator[Chunk]:
        reader = ReplyReader(request, f"openai:{self.model}")
        with failures.translated():
            with contextlib.closing(self._open(request, reader.origin)) as response:
                yield from reader.read(wire.event_data(response.iter_bytes()))
            reply = reader.reply()
        yield reply

    def _open(self, request: ModelRequest, origin: str) -> Any:
        client = self._clients.get(request.tenant)
        fields = self._fields_for(client.base_url.host, request.max_tokens)
        try:
            return self._post(client, request_body(request, origin, fields))
        except Exception as error:
            if not failures.refuses_thinking(error):
                raise
        # A signature may be bound to a key, or to instructions that have since changed.
        return self._post(client, request_body(request, origin, fields, replay=False))

    def _fields_for(self, host: str, max_tokens: int) -> Json:
        # OpenAI's newer models refuse the old name; several other servers ignore the new one.
        is_openai = _OPENAI_MODEL.match(self.model) or host.endswith(_OPENAI_HOSTS)
        cap = {"max_completion_tokens" if is_openai else "max_tokens": max_tokens}
        # Mistral reports usage unasked, and refuses to be asked.
        usage = {} if host.endswith(".mistral.ai") else {"stream_options": {"include_usage": True}}
        return usage | self._fields | cap

    def _post(self, client: Any, body: bytes) -> Any:
        import httpx2

        # Azure's client reads the deployment from the body, so it needs a dict.
        data = {"body": wire.decode(body)} if self._hosts_client else {"content": body}
        options = {"max_retries": 0, "security": {"bearer_auth": True}}
        return client.post(
            "/chat/completions", cast_to=httpx2.Response, stream=True, options=options, **data
        )

    def _build_client(self, api_key: str | None) -> Any:
        import openai

        if self._base_url is None:
            api_key = api_key or os.environ.get("OPENAI_API_KEY")
        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL")
        if not (api_key or base_url):
            raise failures.missing_key("OPENAI_API_KEY")
        pool = connection_pool(openai, os.getpid())
        return openai.OpenAI(api_key=api_key or _NO_KEY, base_url=base_url, http_client=pool)
