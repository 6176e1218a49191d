"""What each route answers with, by the name of its view. A test fails for one that is missing."""

from typing import Any, NamedTuple

from flask_agora.messages import Json
from flask_agora.web.openapi import console_shapes, shapes
from flask_agora.web.openapi.shapes import Page


class Answer(NamedTuple):
    about: str
    shape: Any = None
    media_types: tuple[str, ...] = ("application/json",)


def _ok(shape: Any) -> dict[int, Answer]:
    return {200: Answer("Done.", shape)}


def _created(shape: Any) -> dict[int, Answer]:
    return {201: Answer("Created.", shape)}


def _refused(about: str) -> Answer:
    return Answer(about, shapes.Refusal)


_EVENTS = {200: Answer("AG-UI 1.0 events, one to each `data:`.", None, ("text/event-stream",))}
_SURFACES = {200: Answer("A2UI messages, one to a line.", None, ("application/jsonl",))}
_FILE = {200: Answer("The file.", None, ("*/*",))}
_DECISION = _ok(shapes.Approval) | {
    403: _refused("The actor may see it, but not decide it."),
    409: _refused("It is no longer pending."),
    410: _refused("It has expired."),
}

ANSWERS: dict[str, dict[int, Answer]] = {
    "chat": {
        200: Answer("The run has ended, or waits for a person.", shapes.Result),
        202: Answer("The thread is busy, so the message is queued.", shapes.Result),
        429: _refused("A budget is spent, or a rate or the queue's limit is reached."),
        502: Answer("The run failed.", shapes.Result),
    },
    **dict.fromkeys(("stream", "run_stream", "thread_stream", "ag_ui"), _EVENTS),
    **dict.fromkeys(("a2ui", "a2ui_thread"), _SURFACES),
    "mcp": {
        200: Answer("A JSON-RPC response.", Json),
        202: Answer("The notification was taken.", None, ()),
        400: Answer("A JSON-RPC error, or a refusal.", Json),
    },
    **dict.fromkeys(("run", "cancel_run", "withdraw_message"), _ok(shapes.Result)),
    "list_threads": _ok(Page[shapes.Thread]),
    "thread": _ok(shapes.ThreadDetail),
    "change_thread": _ok(shapes.Thread),
    "fork_thread": _created(shapes.Thread),
    "thread_queue": _ok(Page[shapes.Queued]),
    "give_feedback": _ok(shapes.Rating),
    **dict.fromkeys(("delete_thread", "forget_memory", "governance_resume"), _ok(shapes.Gone)),
    "my_approvals": _ok(Page[shapes.Approval]),
    "approval": _ok(shapes.Approval),
    "approve": _DECISION | {422: _refused("The edited arguments are invalid. It stays pending.")},
    "reject": _DECISION,
    **dict.fromkeys(("question", "answer_question", "skip_question"), _ok(shapes.Form)),
    "upload_attachment": _created(shapes.Attachment),
    "list_attachments": _ok(Page[shapes.Attachment]),
    "delete_attachment": {204: Answer("Deleted.", None, ())},
    **dict.fromkeys(("download_attachment", "download_workspace_file"), _FILE),
    "list_workspace_files": _ok(Page[shapes.File]),
    "agents": _ok(Page[shapes.Agent]),
    "models": _ok(Page[shapes.Model]),
    "quota": _ok(shapes.Quota),
    "list_memories": _ok(Page[shapes.Memory]),
    "add_memory": _created(shapes.Memory),
    "list_skills": _ok(Page[shapes.Skill]),
    **dict.fromkeys(("health", "inspector_health"), _ok(shapes.Health)),
    "ready": _ok(shapes.Health) | {503: Answer("A check failed.", shapes.Health)},
    "openapi": _ok(Json),
    "governance_spend_by_model": _ok(Page[console_shapes.Spend]),
    "governance_spend_by_actor": _ok(Page[console_shapes.Spend]),
    "governance_spend_by_tenant": _ok(Page[console_shapes.Spend]),
    "governance_usage_trend": _ok(Page[console_shapes.Spend]),
    "governance_tool_stats": _ok(Page[console_shapes.ToolStats]),
    "governance_reliability": _ok(console_shapes.Reliability),
    **dict.fromkeys(("governance_runs", "inspector_orchestration"), _ok(Page[console_shapes.Run])),
    "governance_run": _ok(console_shapes.RunDetail),
    **dict.fromkeys(("governance_threads", "inspector_sessions"), _ok(Page[shapes.Thread])),
    "governance_thread": _ok(console_shapes.Transcript),
    "governance_calls": _ok(Page[console_shapes.Call]),
    "governance_approvals": _ok(Page[shapes.Approval]),
    "governance_pending_approvals": _ok(Page[shapes.Approval]),
    "governance_settle": _ok(shapes.Approval) | {409: _refused("Its outcome is not unknown.")},
    "governance_budgets": _ok(Page[console_shapes.Budget]),
    "governance_audit": _ok(Page[console_shapes.AuditEntry]),
    "governance_audit_export": {
        200: Answer("The entries.", None, ("text/csv", "application/jsonl"))
    },
    "governance_health": _ok(console_shapes.Workload),
    "governance_pauses": _ok(Page[console_shapes.Pause]),
    "governance_pause": _ok(console_shapes.Pause),
    "governance_prices": _ok(Page[console_shapes.Price]),
    **dict.fromkeys(("governance_set_price", "governance_reset_price"), _ok(console_shapes.Price)),
    "governance_correct_costs": _ok(console_shapes.Correction),
    "inspector_messages": _ok(Page[shapes.Message]),
    "inspector_trace": _ok(Page[console_shapes.Span]),
}
