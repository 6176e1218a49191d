"""Settings of retrieval and attachments."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

from pydantic import Field, StringConstraints, model_validator

from flask_agora.config.base import Count, Seconds, Section, Switch, switchable

MIB = 1024 * 1024
MAX_TOP_K = 100

EmbedFunction = Callable[[list[str]], Sequence[Sequence[float]]]
RerankFunction = Callable[[str, list[str]], Sequence[float]]
EmbedderName = Annotated[str, StringConstraints(pattern=r"^(local|local:.+|openai:.+)$")]
RerankerName = Annotated[str, StringConstraints(pattern=r"^local(:.+)?$")]


@runtime_checkable
class FileStore(Protocol):
    """Where the bytes of attachments live. Every process must reach the same one."""

    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str) -> bytes | None:
        """`None` if there is no such file."""

    def delete(self, key: str) -> None:
        """A missing file is no error."""


class RetrievalSettings(Section):
    mode: Literal["inject", "tool", "both", "off"] = "inject"
    agents: tuple[str, ...] | None = None
    top_k: int = Field(default=5, ge=1, le=MAX_TOP_K)
    filter_keys: tuple[str, ...] = ()
    language: str = "english"
    passage_size: int = Field(default=800, ge=100, le=8000)
    max_bytes: Count = 20 * MIB
    embedder: EmbedderName | EmbedFunction | None = None
    embedder_options: dict[str, Any] = Field(default_factory=dict)
    min_similarity: float | None = Field(default=None, ge=-1, le=1)
    reranker: RerankerName | RerankFunction | None = None
    reranker_options: dict[str, Any] = Field(default_factory=dict)
    qdrant: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _qdrant_needs_an_embedder(self) -> Self:
        if self.qdrant is not None and not self.embedder:
            raise ValueError("qdrant holds vectors, so it needs an embedder, such as 'local'")
        return self


class AttachmentSettings(Section):
    enabled: Switch = True
    anonymous: Switch = False
    store: Path | FileStore | None = None
    max_bytes: Count = 20 * MIB
    max_unsent: Count = 50
    unsent_ttl: Seconds = 24 * 3600
    max_tokens: int = Field(default=100_000, ge=4000)  # Room for any one image.


class KnowledgeSettings(Section):
    retrieval: Annotated[RetrievalSettings, switchable({"mode": "off"})] = RetrievalSettings()
    attachments: Annotated[AttachmentSettings, switchable({"enabled": False})] = (
        AttachmentSettings()
    )
