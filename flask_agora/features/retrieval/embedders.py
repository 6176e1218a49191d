"""Embedders and rerankers: a local ONNX model, an OpenAI-compatible endpoint, or a function."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from flask_agora.features.retrieval.scope import digest
from flask_agora.features.retrieval.settings import EmbedFunction, RerankFunction
from flask_agora.features.retrieval.vectors import Vectors
from flask_agora.files import off_the_hub
from flask_agora.files.extras import require
from flask_agora.loop.metering import Metered
from flask_agora.messages import text_tokens
from flask_agora.values.cost import Usage
from flask_agora.values.errors import ConfigurationError

LOCAL_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
LOCAL_RERANKER = "Xenova/ms-marco-MiniLM-L-6-v2"
BATCH = 32
"""Texts a call: within the default limits of hosted endpoints and of self-hosted servers."""

QUERY_SECONDS = 10
RELOAD_SECONDS = 300
"""How long a model that failed to load is left alone. A failed download takes 12 s or more."""

Meter = Callable[[str, int], AbstractContextManager[Metered]]
"""Holds a model's tokens in the budget, around a call that costs money."""


class Embedder:
    def __init__(self, choice: str | EmbedFunction, options: dict[str, Any]) -> None:
        self._function = None if isinstance(choice, str) else choice
        self._options = options
        self._client = _Loaded(self._load)
        if isinstance(choice, str):
            self.name = f"local:{LOCAL_EMBEDDER}" if choice == "local" else choice
        else:
            self.name = getattr(choice, "__qualname__", type(choice).__qualname__)
        kind, _, self._model = self.name.partition(":")
        self.is_paid = kind == "openai"

    def space(self, vectors: Vectors) -> str:
        return digest(self.name, str(vectors.shape[-1]))[:12]

    def of_query(self, text: str, meter: Meter) -> Vectors:
        given = self._call([text], meter, _tokens([text]), query=True)
        return self._normalized(given, 1)[0]

    def of_passages(self, texts: list[str], meter: Meter) -> Iterator[Vectors]:
        """Embed passages, a batch at a time."""
        # Each call holds the cost of all that remain, so no budget is spent on half a document.
        remaining = _tokens(texts)
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            yield self._normalized(self._call(batch, meter, remaining, query=False), len(batch))
            remaining -= _tokens(batch)

    def _normalized(self, given: Any, count: int) -> Vectors:
        numpy = require("numpy", "rag")
        vectors = numpy.array(list(given), dtype="float32")
        is_table = vectors.ndim == 2 and len(vectors) == count and vectors.size
        if not (is_table and numpy.isfinite(vectors).all()):
            raise ConfigurationError(
                f"The embedder {self.name} must return one list of finite numbers for each text."
            )
        # A vector of zeros has no direction, and the stores would refuse it or answer NaN.
        vectors[~vectors.any(axis=1)] = 1
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)

    def _call(self, texts: list[str], meter: Meter, to_hold: int, *, query: bool) -> Any:
        if self._function:
            return self._function(texts)
        client = self._client.get()
        if not self.is_paid:
            embed = client.query_embed if query else client.passage_embed
            return off_the_hub(lambda: list(embed(texts)))
        if query:  # A turn is waiting, and can go on with keywords.
            client = client.with_options(max_retries=0, timeout=QUERY_SECONDS)
        with meter(self._model, to_hold) as call:
            # Floats, since not every compatible server knows the SDK's default of base64.
            reply = client.embeddings.create(
                model=self._model, input=texts, encoding_format="float"
            )
            call.usage = Usage((reply.usage and reply.usage.prompt_tokens) or _tokens(texts))
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]

    def _load(self) -> Any:
        if self.is_paid:
            # By default, the SDK would send OPENAI_API_KEY to another server.
            no_key = {"api_key": "none"} if self._options.get("base_url") else {}
            return require("openai", "openai").OpenAI(**{"timeout": 120, **no_key, **self._options})
        return _local(_fastembed().TextEmbedding, self._model, self._options)


class Reranker:
    def __init__(self, choice: str | RerankFunction, options: dict[str, Any]) -> None:
        self._choice = choice
        self._options = options
        self._model = _Loaded(self._load)

    def scores(self, query: str, texts: list[str]) -> list[float]:
        """One for each text; higher is better."""
        if isinstance(self._choice, str):
            model = self._model.get()
            scores = off_the_hub(lambda: list(model.rerank(query, texts)))
        else:
            scores = list(self._choice(query, texts))
        if len(scores) != len(texts):
            raise ConfigurationError("The reranker must return one score for each text.")
        return [float(score) for score in scores]

    def _load(self) -> Any:
        library = require("fastembed.rerank.cross_encoder", "local-models")
        name = str(self._choice).partition(":")[2] or LOCAL_RERANKER
        return _local(library.TextCrossEncoder, name, self._options)


class _Loaded:
    """A lazily loaded model or client, shared by all callers."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._value: Any = None
        self._failure: Exception | None = None
        self._failed_at = 0.0

    def get(self) -> Any:
        with self._lock:
            if self._failure and time.monotonic() - self._failed_at < RELOAD_SECONDS:
                raise self._failure.with_traceback(None)
            if self._value is None:
                try:
                    self._value = self._load()
                except Exception as error:
                    self._failure, self._failed_at = error, time.monotonic()
                    raise
            return self._value


def _tokens(texts: list[str]) -> int:
    return sum(max(text_tokens(text), 1) for text in texts)


def _local(kind: Any, name: str, options: dict[str, Any]) -> Any:
    known = [model["model"] for model in kind.list_supported_models()]
    if name.lower() not in map(str.lower, known):
        raise ConfigurationError(f"FastEmbed has no model {name!r}. It has: {', '.join(known)}.")
    return kind(name, **options)


@functools.cache
def _fastembed() -> Any:
    library = require("fastembed", "local-models")
    types = library.common.model_description
    library.TextEmbedding.add_custom_model(
        LOCAL_EMBEDDER,
        pooling=types.PoolingType.MEAN,
        normalization=True,
        sources=types.ModelSource(hf=LOCAL_EMBEDDER),
        dim=384,
    )
    return library
