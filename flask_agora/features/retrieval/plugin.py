"""Gives each turn the passages that bear on it, or a tool to search with."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from flask_agora import signals
from flask_agora.budgets import budget
from flask_agora.features.retrieval import citations
from flask_agora.features.retrieval.passages import Passage
from flask_agora.features.retrieval.retriever import checked
from flask_agora.features.retrieval.scope import Filter, combine, scope_of
from flask_agora.features.retrieval.settings import MAX_TOP_K
from flask_agora.features.retrieval.tables import corpora, ingests
from flask_agora.host.tools import Tool
from flask_agora.loop import side_calls
from flask_agora.messages import Json, Message
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.globals import current_call
from flask_agora.runtime import Runtime
from flask_agora.values import events
from flask_agora.values.actors import Actor

if TYPE_CHECKING:
    from flask_agora.features.retrieval.index import Index

RECHECK_SECONDS = 1
"""How long a process goes on believing that no document has ever been added."""

_ANY_CORPUS = sa.select(corpora.c.tenant).limit(1)


class Retrieval:
    tool_names = ("search_documents",)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings.retrieval
        self._numbering = threading.Lock()
        self._tool = Tool(
            function=self.search_documents,
            name="search_documents",
            anonymous=True,
            max_result=self._settings.top_k * (2 * self._settings.passage_size + 2000) + 10_000,
        )
        self.has_documents = False
        self._next_check = 0.0

    @cached_property
    def index(self) -> Index:
        from flask_agora.features.retrieval.index import Index

        return Index(self._runtime.store, self._settings)

    def search(
        self,
        query: str,
        actor: Actor,
        *,
        top_k: int | None = None,
        filter: Filter | None = None,
        run_id: str | None = None,
        host: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> list[Passage]:
        """``host`` gives the context in which the host's filters and retriever are called."""
        began = time.monotonic()
        found = self._search(query, actor, top_k, filter, run_id, host)
        asked = {"actor": actor, "run_id": run_id, "query": query}
        got = {"passages": found, "seconds": time.monotonic() - began}
        signals.notify(signals.documents_retrieved, self._runtime.app, **asked, **got)
        return found

    def _search(
        self,
        query: str,
        actor: Actor,
        top_k: int | None,
        filter: Filter | None,
        run_id: str | None,
        host: Callable[[], AbstractContextManager[Any]],
    ) -> list[Passage]:
        from flask_agora.features.retrieval.search import search

        top_k = self._settings.top_k if top_k is None else top_k
        if not 1 <= top_k <= MAX_TOP_K:
            raise ValueError(f"top_k must be from 1 to {MAX_TOP_K}, not {top_k!r}.")
        declarations = self._runtime.declarations
        functions = declarations.callbacks.get("documents.filter", ())
        retriever = declarations.callback.get("documents.retriever")
        with host() if functions or retriever else nullcontext():
            filters = [function(actor) for function in functions]
            allowed = combine(
                [*filters, {} if filter is None else filter], self._settings.filter_keys
            )
            if not all(allowed.values()):
                return []
            if retriever:
                return checked(retriever(query, actor, top_k, dict(allowed)), actor, allowed)[
                    :top_k
                ]
        # It does not wait for room in the budget, since it can go on with keywords.
        meter = partial(side_calls.embedding, self._runtime, actor.scope, run_id, wait=False)
        return search(self.index, scope_of(actor, allowed), query, top_k, meter)

    def search_documents(self, query: str) -> str:
        """Search the organisation's documents, such as its policies and manuals.

        Args:
            query: A question, or the words that the answer would hold.
        """
        run = current_call.run
        found = self._give(run, self.search(query, run.actor, run_id=run.id))
        current_call.metadata["passages"] = found
        return citations.for_model(found) if found else "No passage matches. Try other words."

    def context(self, run: ActiveRun) -> str | None:
        if not self._serves(run, "inject"):
            return None
        hold = run.record.hold
        if hold and hold["limits"] and self.index.embedder and self.index.embedder.is_paid:
            # It may hold all that is left. The model's step reserves again, with the passages.
            with run.commit() as tx:
                budget.release(tx, run.record)
        message = run.messages[-1]
        found = self._give(run, self.search(message.text, run.actor, run_id=run.id, host=run.host))
        if not found:
            return None
        message.metadata["passages"] = found
        return citations.for_model(found)

    def tools(self, run: ActiveRun) -> Iterator[Tool]:
        if self._serves(run, "tool"):
            yield self._tool

    def reply(self, run: ActiveRun, message: Message) -> None:
        text = message.text
        if "[" in text and (found := citations.cited(text, citations.given_in(run.messages))):
            message.metadata["citations"] = found

    def sweep(self) -> None:
        now = time.time()
        due = ingests.c.due_at <= now
        with self._runtime.store.read() as connection:
            ids = connection.scalars(sa.select(ingests.c.id).where(due).limit(200)).all()
        if not ids:
            return
        from flask_agora.features.retrieval.ingest import index_document

        later = ingests.update().values(due_at=now + self._runtime.settings.lease_seconds)
        with self._runtime.store.write() as connection:
            connection.execute(later.where(due, ingests.c.id.in_(ids)))
        for id in ids:
            self._runtime.jobs.enqueue(index_document, id)

    def erase(self, scope: Json, thread_ids: list[str] | None) -> None:
        if scope["owner"] is None and thread_ids is None:
            self._erase_vectors(scope["tenant"])

    def reset(self) -> None:
        self._erase_vectors(None)

    def _erase_vectors(self, tenant: str | None) -> None:
        if self._settings.embedder and self.index.vectors:
            self.index.vectors.erase(tenant)

    def _serves(self, run: ActiveRun, mode: str) -> bool:
        settings = self._settings
        if settings.mode not in (mode, "both"):
            return False
        if settings.agents is not None and run.record.agent not in settings.agents:
            return False
        if self.has_documents or "documents.retriever" in self._runtime.declarations.callback:
            return True
        if (now := time.monotonic()) >= self._next_check:
            with self._runtime.store.read() as connection:
                if connection.execute(_ANY_CORPUS).first():
                    self.has_documents = True
            self._next_check = now + RECHECK_SECONDS
        return self.has_documents

    def _give(self, run: ActiveRun, passages: list[Passage]) -> list[Json]:
        with self._numbering:  # The searches of one step run side by side.
            known = run.scratch.setdefault("passages", list(citations.given_in(run.messages)))
            numbered = citations.number(passages, known)
        if numbered:
            run.publish(events.custom("citations", {"citations": numbered}))
        return numbered
