"""What telemetry says of each signal: ids, counts and timings, and content only if asked for."""

import functools
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from flask_agora.messages import Json, Message
from flask_agora.runs.active import run_var
from flask_agora.runs.state import CallProgress, Progress
from flask_agora.runs.views import usage_view
from flask_agora.store.database import Store
from flask_agora.store.tables.core import messages, runs
from flask_agora.values.actors import Actor
from flask_agora.values.cost import to_usd
from flask_agora.values.events import iso
from flask_agora.values.records import Call, Run, Thread
from flask_agora.values.state import RunInput

_REMEMBERED_RUNS = 4096
_r, _m = runs.c, messages.c
_PLACE = sa.select(_r.parent_id, _r.root_thread_id, _r.agent, _r.tenant, _r.owner).where(
    _r.id == sa.bindparam("run")
)


class Traced(RunInput):
    traceparent: str | None = None
    """The ``traceparent`` of the span that was current when the message was sent."""


@dataclass(frozen=True, slots=True)
class Place:
    """Where an event happened. Outside a run, only the actor is known."""

    tenant: str = ""
    owner: str = ""
    thread_id: str | None = None
    run_id: str | None = None
    parent_id: str | None = None
    trace_id: str | None = None
    """The id of the run that the user started, which every process can work out."""
    agent: str | None = None


@dataclass(frozen=True, slots=True)
class Happening:
    place: Place
    facts: Json
    started_at: float | None = None
    at: float = field(default_factory=lambda: time.time())

    def event(self, name: str) -> Json:
        place = self.place
        event: Json = {
            "event": name,
            "at": iso(self.at),
            "traceId": place.trace_id,
            "runId": place.run_id,
            "parentRunId": place.parent_id,
            "threadId": place.thread_id,
            "agent": place.agent,
            "tenant": place.tenant or None,
            "actor": place.owner or None,
        }
        if self.started_at is not None:
            event["durationMs"] = round((self.at - self.started_at) * 1000)
        return event | self.facts


class Describer:
    """Has a method for each signal, which takes that signal's keywords."""

    def __init__(self, store: Store, *, content: bool) -> None:
        self._store, self._with_content = store, content
        self.place = functools.lru_cache(_REMEMBERED_RUNS)(self._find)

    def run_started(self, run: Run) -> Happening:
        return Happening(self.place(run.id), {"persona": run.persona})

    def run_waiting(self, run: Run) -> Happening:
        return Happening(self.place(run.id), {"steps": run.step})

    run_resumed = run_waiting

    def run_delegated(self, run: Run) -> Happening:
        return Happening(self.place(run.id), {"detached": run.background})

    def run_ended(self, run: Run) -> Happening:
        facts: Json = {"status": run.status, "errorCode": run.error_code, "steps": run.step}
        facts["stopReason"] = Progress(run).stop_reason
        facts |= {"traceparent": Traced(run).traceparent, **usage_view(run)}
        if self._with_content:
            facts |= {"input": self._asked(run), "output": run.text}
        # Ends now, since `ended_at` is earlier than the ledger row of the last model call.
        return Happening(self.place(run.id), facts, run.started_at or run.created_at)

    def message_stored(self, thread: Thread, message: Message) -> Happening:
        facts = {"messageId": message.id, "role": message.role, "characters": len(message.text)}
        place = self.place(message.run_id) if message.run_id else _place_of(thread)
        return Happening(place, facts | self._content(text=message.text))

    def model_called(self, run: Run, model: str) -> Happening:
        return Happening(self.place(run.id), {"model": model, "step": run.step + 1})

    def usage_recorded(self, entry: Json) -> Happening:
        facts = {
            **{key: entry[key] for key in ("model", "purpose", "outcome")},
            "inputTokens": entry["input_tokens"],
            "outputTokens": entry["output_tokens"],
            "cacheReadTokens": entry["cache_read_tokens"],
            "cacheWriteTokens": entry["cache_write_tokens"],
            "costUsd": None if entry["cost"] is None else float(to_usd(entry["cost"])),
        }
        run_id = entry["run_id"]
        place = self.place(run_id) if run_id else Place(entry["tenant"], entry["owner"])
        return Happening(place, facts, entry["started_at"], entry["created_at"])

    def call_started(self, call: Call) -> Happening:
        return Happening(self.place(call.run_id), _named(call))

    def call_retried(self, call: Call, attempt: int, error: Exception) -> Happening:
        facts = _named(call) | {"attempt": attempt, "errorType": type(error).__name__}
        return Happening(self.place(call.run_id), facts | self._content(error=str(error)))

    def call_ended(self, call: Call) -> Happening:
        facts = _named(call) | {"status": call.status, "late": CallProgress(call).late}
        facts |= self._content(arguments=call.arguments, result=call.result)
        ended_at = call.ended_at or time.time()
        return Happening(self.place(call.run_id), facts, call.started_at, ended_at)

    def approval_requested(self, approval: Json) -> Happening:
        return Happening(self.place(approval["runId"]), _asked_for(approval))

    def approval_settled(self, approval: Json) -> Happening:
        """The event's duration is the time that the approval waited for a decision."""
        facts = _asked_for(approval) | {k: approval[k] for k in ("decidedBy", "decidedVia")}
        asked, decided = (approval[key] for key in ("createdAt", "decidedAt"))
        ended_at = _seconds(decided) if decided else time.time()
        started_at = min(_seconds(asked), ended_at)
        return Happening(self.place(approval["runId"]), facts, started_at, ended_at)

    def documents_retrieved(
        self, actor: Actor, run_id: str | None, query: str, passages: list[Any], seconds: float
    ) -> Happening:
        documents = [{"id": each.document_id, "score": each.score} for each in passages]
        facts = {"passages": len(passages)} | self._content(query=query, documents=documents)
        now = time.time()
        return Happening(self._place_for(actor, run_id), facts, now - seconds, now)

    def thread_compacted(self, thread: Thread, run: Run, messages: int) -> Happening:
        facts = {"messages": messages, "contextTokens": thread.context_tokens}
        return Happening(self.place(run.id), facts)

    def quota_exceeded(
        self, actor: Actor, run_id: str | None, scope: str, period: str
    ) -> Happening:
        return Happening(self._place_for(actor, run_id), {"scope": scope, "period": period})

    def guardrail_triggered(self, actor: Actor | None, **facts: Any) -> Happening:
        run = run_var.get(None)
        return Happening(self._place_for(actor, run.id if run else None), facts)

    def _content(self, **values: Any) -> Json:
        return values if self._with_content else {}

    def _place_for(self, actor: Actor | None, run_id: str | None) -> Place:
        if run_id:
            return self.place(run_id)
        return Place(**actor.scope) if actor else Place()

    def _find(self, run_id: str) -> Place:
        with self._store.read() as connection:
            run = connection.execute(_PLACE, {"run": run_id}).one()
        trace_id = self.place(run.parent_id).trace_id if run.parent_id else run_id
        return Place(
            run.tenant, run.owner, run.root_thread_id, run_id, run.parent_id, trace_id, run.agent
        )

    def _asked(self, run: Run) -> str:
        its_own = _m.thread_id == run.thread_id, _m.run_id == run.id, _m.role == "user"
        with self._store.read() as connection:
            parts = connection.scalar(sa.select(_m.parts).where(*its_own).limit(1))
        return Message("user", parts or []).text


def _place_of(thread: Thread) -> Place:
    return Place(thread.tenant, thread.owner, thread.root_id or thread.id)


def _named(call: Call) -> Json:
    return {"callId": call.id, "toolCallId": call.call_id, "tool": call.tool}


def _asked_for(approval: Json) -> Json:
    facts = {key: approval[key] for key in ("tool", "approver", "mode", "status")}
    return {"approvalId": approval["id"], **facts}


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
