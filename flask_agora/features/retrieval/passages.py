"""What a search returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage:
    document_id: str
    text: str
    tenant: Any
    """The owning tenant, `None` for the actors without one, or `ALL_TENANTS`."""
    score: float = 0.0
    """Higher is better. Scores compare only within one search."""
    title: str | None = None
    heading: str | None = None
    page: int | None = None
    url: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
