"""Rows as a governance actor sees them: with their tenant, and their actor's label.

A label is filled in later, in place, so a view is extended through ``more`` and never copied.
"""

from typing import Any

from flask_agora.console.reading import Reading
from flask_agora.messages import Json
from flask_agora.runs.views import approval_view, thread_view, usage_view
from flask_agora.values.cost import to_usd
from flask_agora.values.events import iso
from flask_agora.values.records import Approval, Call, Thread


def _owned(reading: Reading, row: Any, view: Json) -> Json:
    return reading.labelled({**view, "tenant": row.tenant or None, "actor": row.owner}, "actor")


def times(started: float | None, ended: float | None) -> Json:
    duration = None if started is None or ended is None else round((ended - started) * 1000)
    return {"startedAt": iso(started), "endedAt": iso(ended), "durationMs": duration}


def run(reading: Reading, row: Any, **more: Any) -> Json:
    view = {
        "id": row.id,
        "threadId": row.thread_id,
        "parentRunId": row.parent_id,
        "agent": row.agent,
        "persona": row.persona,
        "status": row.status,
        "steps": row.step,
        "errorCode": row.error_code,
        "errorMessage": row.error_message,
        "usage": usage_view(row),
        "createdAt": iso(row.created_at),
    }
    return _owned(reading, row, view | times(row.started_at, row.ended_at) | more)


def thread(reading: Reading, record: Thread, **more: Any) -> Json:
    more |= {"rootId": record.root_id, "runs": record.runs, "deletedAt": iso(record.deleted_at)}
    return _owned(reading, record, thread_view(record) | more)


def call(reading: Reading, row: Any, **more: Any) -> Json:
    view = {
        "id": row.id,
        "runId": row.run_id,
        "threadId": row.thread_id,
        "step": row.step,
        "toolCallId": row.call_id,
        "toolName": row.tool,
        "status": row.status,
        "createdAt": iso(row.created_at),
    }
    return _owned(reading, row, view | times(row.started_at, row.ended_at) | more)


def whole_call(reading: Reading, record: Call) -> Json:
    return call(reading, record, arguments=record.arguments, result=record.result)


def approval(reading: Reading, record: Approval) -> Json:
    view = approval_view(record) | {"settledAt": iso(record.settled_at)}
    return reading.labelled(_owned(reading, record, view), "decidedBy")


def ledger_entry(row: Any) -> Json:
    return {
        "id": row.id,
        "runId": row.run_id,
        "modelId": row.model,
        "purpose": row.purpose,
        "outcome": row.outcome,
        "inputTokens": row.input_tokens,
        "outputTokens": row.output_tokens,
        "cacheReadTokens": row.cache_read_tokens,
        "cacheWriteTokens": row.cache_write_tokens,
        "costUsd": None if row.cost is None else float(to_usd(row.cost)),
        "costSource": row.cost_source,
        **times(row.started_at, row.created_at),
    }
