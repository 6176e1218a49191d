"""Embedders and rerankers: a local ONNX model, an OpenAI-compatible endpoint, or a function."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from flask_agora.config.knowledge import EmbedFunction, RerankFunction
from flask_agora.errors import ConfigurationError
from flask_agora.features.files import off_the_hub
from flask_agora.features.retrieval.extras import require
from flask_agora.features.retrieval.scope import digest
from flask_agora.features.retrieval.vectors import Vectors
from flask_agora.messages import text_tokens

LOCAL_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
LOCAL_RERANKER = "Xenova/ms-marco-MiniLM-L-6-v2"
BATCH = 32
"""Texts a call: within the default limits of hosted endpoints and of self-hosted servers."""

QUERY_SECONDS = 10

Meter = Callable[[str, int], None]
"""Told the model and the tokens of each call that costs money."""


class Embedder:
    def __init__(self, choice: str | EmbedFunction, options: dict[str, Any]) -> None:
        self._choice = choice
        self._options = options
        self._loading = threading.Lock()
        self._client: Any = None
        if isinstance(choice, str):
            self.name = f"local:{LOCAL_EMBEDDER}" if choice == "local" else choice
        else:
            self.name = getattr(choice, "__qualname__", type(choice).__qualname__)

    def space(self, vectors: Vectors) -> str:
        return digest(self.name, str(vectors.shape[-1]))[:12]

    def embed(self, texts: list[str], meter: Meter, *, query: bool = False) -> Vectors:
        """A vector of length one for each text."""
        numpy = require("numpy", "rag")
        vectors = numpy.array(list(self._call(texts, meter, query)), dtype="float32")
        is_table = vectors.ndim == 2 and len(vectors) == len(texts) and vectors.size
        if not (is_table and numpy.isfinite(vectors).all()):
            raise ConfigurationError(
                f"The embedder {self.name} must return one list of finite numbers for each text."
            )
        # A vector of zeros has no direction, and the stores would refuse it or answer NaN.
        vectors[~vectors.any(axis=1)] = 1
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)

    def _call(self, texts: list[str], meter: Meter, query: bool) -> Any:
        if not isinstance(self._choice, str):
            return self._choice(texts)
        kind, _, model = self.name.partition(":")
        with self._loading:
            client = self._client = self._client or self._load(kind, model)
        if kind == "local":
            embed = client.query_embed if query else client.passage_embed
            return off_the_hub(lambda: list(embed(texts)))
        if query:  # A turn is waiting, and can go on with keywords.
            client = client.with_options(max_retries=0, timeout=QUERY_SECONDS)
        # Floats, since not every compatible server knows the SDK's default of base64.
        reply = client.embeddings.create(model=model, input=texts, encoding_format="float")
        meter(model, reply.usage.prompt_tokens if reply.usage else sum(map(text_tokens, texts)))
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]

    def _load(self, kind: str, model: str) -> Any:
        if kind == "openai":
            return require("openai", "openai").OpenAI(**{"timeout": 120, **self._options})
        return _fastembed().TextEmbedding(model, **self._options)


class Reranker:
    def __init__(self, choice: str | RerankFunction, options: dict[str, Any]) -> None:
        self._choice = choice
        self._options = options
        self._loading = threading.Lock()
        self._model: Any = None

    def scores(self, query: str, texts: list[str]) -> list[float]:
        """One for each text; higher is better."""
        if isinstance(self._choice, str):
            with self._loading:
                if self._model is None:
                    library = require("fastembed.rerank.cross_encoder", "local-models")
                    name = self._choice.partition(":")[2] or LOCAL_RERANKER
                    self._model = library.TextCrossEncoder(name, **self._options)
            scores = off_the_hub(lambda: list(self._model.rerank(query, texts)))
        else:
            scores = list(self._choice(query, texts))
        if len(scores) != len(texts):
            raise ConfigurationError("The reranker must return one score for each text.")
        return [float(score) for score in scores]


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
