"""The shapes of the answers of the governance and inspector routes."""

from datetime import date, datetime
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from flask_agora.messages import Json
from flask_agora.web.openapi.shapes import Approval, Message, Thread, Usage, Window


class Spend(Usage):
    """With the `modelId`, `actor`, `tenant` or `day` that it is of."""

    requests: int
    totalTokens: int
    unpricedRequests: int
    modelId: NotRequired[str]
    actor: NotRequired[str | None]
    tenant: NotRequired[str | None]
    day: NotRequired[date]


class ToolStats(TypedDict):
    """With a count for each outcome."""

    toolName: str
    calls: int
    avgDurationMs: int | None


class Reliability(TypedDict):
    runs: int
    active: int
    successRate: float | None
    failureRate: float | None
    avgDurationMs: int | None
    byAgent: list[Json]
    errors: list[Json]
    trend: list[Json]


class Timed(TypedDict):
    status: str
    startedAt: datetime | None
    endedAt: datetime | None
    durationMs: int | None


class Work(Timed):
    id: str
    threadId: str
    tenant: str | None
    actor: str
    actorLabel: str | None
    createdAt: datetime


class Run(Work):
    parentRunId: str | None
    agent: str
    persona: str | None
    steps: int
    errorCode: str | None
    errorMessage: str | None
    usage: Usage


class Call(Work):
    runId: str
    step: int
    toolCallId: str
    toolName: str


class RunDetail(TypedDict):
    run: Run
    messages: list[Message]
    toolCalls: list[Call]
    approvals: list[Approval]
    children: list[Run]
    usage: list[Usage]
    totalCostUsd: float | None
    complete: bool


class Transcript(TypedDict):
    thread: Thread
    messages: list[Message]
    nextCursor: str | None


class Span(Timed):
    kind: Literal["run", "model", "call", "approval"]
    name: str
    details: Json
    children: list["Span"]


class Budget(TypedDict):
    windows: list[Window]


class AuditEntry(TypedDict):
    id: str
    at: datetime
    tenant: str | None
    event: str
    subject: str
    tool: str | None
    actor: str | None
    actorName: str | None
    owner: str | None
    facts: Json
    content: Json | None


class Workload(TypedDict):
    runs: dict[str, int]
    actions: dict[str, int]
    sweeper: Literal["ok", "late", "off"]
    jobs: Literal["ok", "threads", "no_worker", "unreachable"]
    queue: Json | None


class Pause(TypedDict):
    id: str
    kind: Literal["tool", "agent", "tenant"]
    name: str
    tenant: str | None
    reason: str
    createdAt: datetime
    canClear: bool


class Price(TypedDict):
    modelId: str
    inputPricePer1m: float | None
    outputPricePer1m: float | None
    cacheReadPricePer1m: float | None
    cacheWritePricePer1m: float | None
    source: str | None
    tiered: bool
    warning: str | None


class Correction(TypedDict):
    entries: int
    differenceUsd: float
