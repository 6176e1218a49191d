"""A past turn: what the model had before it, and what it did."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

import sqlalchemy as sa

from flask_agora.features.compaction import summaries
from flask_agora.features.compaction.tables import summaries as stored_summaries
from flask_agora.features.replay import given
from flask_agora.host.identity import Requester
from flask_agora.messages import Message, Part
from flask_agora.runs.state import Progress
from flask_agora.store import message_rows, rows
from flask_agora.store.database import Store
from flask_agora.store.tables.core import messages
from flask_agora.values.actors import Actor
from flask_agora.values.records import Run, Thread

_m, _s = messages.c, stored_summaries.c
_IN_THREAD = _m.thread_id == sa.bindparam("thread")
_LAST_OF_RUN = sa.select(sa.func.max(_m.seq)).where(_IN_THREAD, _m.run_id == sa.bindparam("run"))
_MESSAGES = message_rows.SELECT.where(
    _IN_THREAD,
    _m.seq > sa.bindparam("after"),
    _m.seq <= _LAST_OF_RUN.correlate(None).scalar_subquery(),
)


class CallView(TypedDict):
    tool: str
    arguments: Any


class Outcome(TypedDict):
    """What a model did in a turn: the first time, or in a replay."""

    calls: list[CallView]
    text: str
    steps: int
    stopped: NotRequired[str]
    """What a guardrail, a rule or the model refused, where the original went on."""
    diverged: NotRequired[bool]
    """It ended at a call for which no result is recorded."""


class RecordedCall(NamedTuple):
    tool: str
    arguments: Any
    result: Part | None
    """``None`` while the call waits."""

    @property
    def view(self) -> CallView:
        return {"tool": self.tool, "arguments": self.arguments}


@dataclass
class Turn:
    record: Run
    thread: Thread
    history: list[Message]
    """The messages before the model's first reply."""
    calls: list[RecordedCall]
    summary: list[Message] = field(default_factory=list)
    text: str = ""
    steps: int = 0
    answered: bool = True
    """False if the turn waits, was stopped or was ended by a call, so that no reply follows."""
    refused: bool = False
    actor: Actor | None = None
    """By default the requester, with today's rights."""

    @property
    def original(self) -> Outcome:
        return {"calls": [call.view for call in self.calls], "text": self.text, "steps": self.steps}

    @property
    def question(self) -> Message | None:
        return next((each for each in reversed(self.history) if each.role == "user"), None)


def requester_of(run: Run) -> tuple[str, str, str]:
    """A key that is equal for runs whose requester would be loaded in the same way."""
    return run.tenant, run.owner, repr(Requester(run).stored())


def call_text(call: CallView) -> str:
    return f"{call['tool']} {json.dumps(call['arguments'], ensure_ascii=False, sort_keys=True)}"


def load(store: Store, record: Run) -> Turn | None:
    """``None`` if a message is damaged, or no model's reply is left, as after a regenerate."""
    with store.read() as connection:
        thread = rows.threads.get(connection, record.thread_id)
        if thread is None:
            return None
        thread.history_from = thread.history_from and _history_from(connection, record)
        key = {"thread": thread.id, "run": record.id, "after": thread.history_from}
        stored = message_rows.parse(connection.execute(_MESSAGES, key))
    # The steps that a feature took, such as an intake form, come first.
    replies = [m for m in stored if (m.role, m.run_id) == ("assistant", record.id)]
    replies = replies[Progress(record).given_steps :]
    if not replies or any(map(message_rows.is_damaged, stored)):
        return None
    start = stored.index(replies[0])
    turn = Turn(record, thread, stored[:start], calls_in(stored[start:]), steps=len(replies))
    turn.text = next((reply.text for reply in reversed(replies) if reply.text), "")
    turn.answered = record.status == "completed" and not replies[-1].calls
    turn.refused = Progress(record).stop_reason == "refusal"
    if thread.history_from:
        turn.summary = summaries.load(store, thread).messages()
    return turn if turn.answered or turn.calls else None


def _history_from(connection: sa.Connection, record: Run) -> int:
    """Where the summary ended that the turn began with."""
    if steps := given.given_to(record):
        return steps[0].history_from
    earlier = sa.select(sa.func.max(_s.through)).where(
        _s.thread_id == record.thread_id, _s.run_id < record.id
    )
    return connection.scalar(earlier) or 0


def calls_in(turn: Sequence[Message]) -> list[RecordedCall]:
    """A model may use an id again in a later step, so results are looked up by step."""
    steps = [message for message in turn if message.role != "note"]
    calls = []
    for message, following in zip(steps, [*steps[1:], None], strict=True):
        results = {part.get("call_id"): part for part in following.parts} if following else {}
        for call in message.calls:
            calls.append(RecordedCall(call["name"], call["arguments"], results.get(call["id"])))
    return calls
