"""The shapes of the answers that any actor gets. Tests hold the real ones to them."""

from datetime import datetime
from typing import Any, Generic, Literal, NotRequired, TypeVar

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from flask_agora.messages import Json

T = TypeVar("T")
RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]


class Refusal(TypedDict):
    code: str
    message: str


class Page(TypedDict, Generic[T]):
    items: list[T]
    nextCursor: str | None


class Usage(TypedDict):
    """The four counts are disjoint. A cost that is unknown is null."""

    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    costUsd: float | None


class Approval(TypedDict):
    id: str
    runId: str
    threadId: str
    toolCallId: str
    tool: str
    arguments: Json
    requester: str
    approver: str | list[str]
    mode: Literal["blocking", "independent"]
    status: Literal[
        "pending", "approved", "executing", "succeeded", "failed", "unknown",
        "rejected", "expired", "superseded", "cancelled",
    ]  # fmt: skip
    revision: int
    details: Json
    createdAt: datetime
    expiresAt: datetime
    decidedBy: str | None
    decidedVia: str | None
    decidedAt: datetime | None
    reason: str | None
    result: Any


class Form(TypedDict):
    id: str
    runId: str
    threadId: str
    toolCallId: str
    preamble: str | None
    questions: list[Json]
    status: str


class Result(TypedDict):
    """A run as it stands. One that has failed has a `code` and a `message`."""

    threadId: str
    runId: str
    status: RunStatus
    text: str
    usage: Usage
    approvals: list[Approval]
    questions: list[Form]
    output: NotRequired[Any]
    code: NotRequired[str]
    message: NotRequired[str]


class Message(TypedDict):
    """In AG-UI's shape."""

    id: str
    role: Literal["user", "assistant", "tool", "reasoning"]
    content: str
    metadata: NotRequired[Json]
    toolCalls: NotRequired[list[Json]]
    toolCallId: NotRequired[str]
    error: NotRequired[str]


class Thread(TypedDict):
    id: str
    title: str
    activeRunId: str | None
    agent: str | None
    persona: str | None
    model: str | None
    createdAt: datetime
    updatedAt: datetime


class Queued(TypedDict):
    runId: str
    message: str
    createdAt: datetime


class ThreadDetail(Thread):
    messages: list[Message]
    queue: list[Queued]


class Attachment(TypedDict):
    mediaId: str
    name: str
    contentType: str
    size: int
    url: str
    sent: bool
    createdAt: datetime


class Memory(TypedDict):
    id: str
    key: str
    text: str
    scope: Literal["actor", "tenant", "global"]
    author: Literal["agent", "human"]
    pinned: bool
    updatedAt: datetime


class Agent(TypedDict):
    name: str
    description: str | None
    isDefault: bool
    defaultPersona: str | None
    personas: list[dict[str, str | None]]


class Model(TypedDict):
    id: str
    label: str
    isDefault: bool


class Skill(TypedDict):
    name: str
    description: str
    scope: str


class File(TypedDict):
    path: str
    size: int
    url: str


class Window(TypedDict):
    scope: Literal["actor", "tenant", "anonymous"]
    period: Literal["day", "month"]
    usedTokens: int
    limitTokens: int | None
    usedUsd: float
    limitUsd: float | None
    resetsAt: datetime


class Quota(TypedDict):
    windows: list[Window]
    warning: Json | None


class Gone(TypedDict):
    id: str


class Rating(TypedDict):
    feedback: dict[str, str] | None


class Health(TypedDict):
    status: str
    checks: NotRequired[list[dict[str, str]]]
