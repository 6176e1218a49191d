"""Checks what the host's own retriever found, as the built-in search would have."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from flask_agora.features.retrieval.passages import Passage
from flask_agora.features.retrieval.scope import rules_out, stored_tenant, tenants_of
from flask_agora.host.callbacks import as_text
from flask_agora.values.actors import Actor
from flask_agora.values.errors import ConfigurationError

_SOURCE = "The retriever"


def checked(
    found: Iterable[Any] | None, actor: Actor, allowed: Mapping[str, list[str]]
) -> list[Passage]:
    """Validate and filter a retriever's passages. Call this in the host's context."""
    passages = [_own(passage, actor) for passage in (() if found is None else found)]
    return [
        _with_plain_text(passage)
        for passage in passages
        if not rules_out(allowed, {**(passage.metadata or {}), "document_id": passage.document_id})
    ]


def _own(passage: object, actor: Actor) -> Passage:
    if not isinstance(passage, Passage):
        raise TypeError(f"A retriever returns Passage objects, not {type(passage).__name__}.")
    if stored_tenant(passage.tenant) not in tenants_of(actor):
        raise ConfigurationError(
            f"The retriever gave a passage of the tenant {passage.tenant!r} to an actor of "
            f"{actor.tenant!r}. Have it search by actor.tenant."
        )
    return passage


def _with_plain_text(passage: Passage) -> Passage:
    for shown in (passage.document_id, passage.page):
        as_text(shown, _SOURCE)  # They keep their types, but the model reads them too.
    return replace(
        passage,
        text=as_text(passage.text, _SOURCE),
        title=as_text(passage.title, _SOURCE) or None,
        heading=as_text(passage.heading, _SOURCE) or None,
        url=as_text(passage.url, _SOURCE) or None,
    )
