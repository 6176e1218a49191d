"""A stored thread as the list of items that the chat page shows."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from markupsafe import Markup

from flask_agora.messages import Json, Message, Part
from flask_agora.records import UNSETTLED, Approval, Run, Thread
from flask_agora.runs import threads
from flask_agora.runs.views import message_views
from flask_agora.store import rows
from flask_agora.web.pages.approvals import card_view
from flask_agora.web.pages.rendering import render_macro
from flask_agora.web.routing import Caller


class Item(NamedTuple):
    """An element of the page: its id, and the macro of ``chat/items.html`` that draws it."""

    id: str
    macro: str
    values: Json

    def render(self) -> Markup:
        """With a revision, by which the page leaves alone what has not changed."""
        html = render_macro("chat/items.html", self.macro, **self.values)
        revision = hashlib.sha256(html.encode()).hexdigest()[:12]
        return Markup('<div id="{}" data-revision="{}">{}</div>').format(self.id, revision, html)


@dataclass
class Transcript:
    thread: Thread
    messages: list[Message]
    approvals: list[Approval]
    run: Run | None
    """The latest one that has started."""
    skipped: int
    """About how many messages come before those that were read."""

    @classmethod
    def read(cls, caller: Caller, thread_id: str, size: int) -> "Transcript":
        """The last ``size`` messages, so that a long thread costs no more than a short one."""
        thread = threads.owned(caller.runtime, caller.actor, thread_id)
        skipped = max(thread.last_seq - size, 0)
        with caller.runtime.store.read() as connection:
            # First, so that a run is never shown as over without its last message.
            run = _latest_run(connection, thread)
            messages = rows.read_messages(connection, thread.id, skipped)
            column = rows.approvals.c
            since = messages[0].created_at if messages and skipped else 0
            recent = column.status.in_(UNSETTLED) | (column.created_at >= since)
            approvals = rows.approvals.where(connection, column.thread_id == thread.id, recent)
        return cls(thread, messages, approvals, run, skipped)

    def history(self, caller: Caller) -> Iterator[Item]:
        """Messages, and among them each card at the time when it was asked for."""
        cards = deque(self.approvals)
        results = _results(self.messages)
        carded = {(approval.run_id, approval.call_id) for approval in cards}
        for message in self.messages:
            while cards and cards[0].created_at < message.created_at:
                yield _card(caller, cards.popleft())
            if message.role == "user":
                [view] = message_views([message])
                yield Item(f"m-{message.id}", "user_message", {"message": view})
            elif message.role != "tool":
                yield from self._said(message)
            for position, call in enumerate(message.calls):
                if (message.run_id, call["id"]) not in carded:
                    result = results.get((message.id, call["id"]))
                    values = {"call": call, "result": result, "waiting": self._waits(result)}
                    yield Item(f"m-{message.id}-{position}", "tool_call", values)
        yield from (_card(caller, approval) for approval in cards)

    def ending(self, caller: Caller) -> Iterator[Item]:
        """What follows the messages, stored or still streaming."""
        run = self.run
        if run and run.status in ("running", "failed", "cancelled"):
            values = {"thread_id": self.thread.id, "status": run.status, "error": run.error_message}
            yield Item("run", "run_state", values)
        for queued in threads.queue(caller.runtime, self.thread):
            yield Item(f"q-{queued['runId']}", "queued", {"thread_id": self.thread.id, **queued})

    def _waits(self, result: Part | None) -> bool:
        return result is None and self.run is not None and self.run.status == "waiting"

    def _said(self, message: Message) -> Iterator[Item]:
        *reasoning, view = message_views([message])
        for each in reasoning:
            yield Item(f"m-{each['id']}", "reasoning", {"text": each["content"]})
        if id := message.metadata.get("approvalId"):
            found = next((each for each in self.approvals if each.id == id), None)
            known = {"result": found.result, "reason": found.reason} if found else {}
            yield Item(f"m-{message.id}", "outcome", {"message": view, **known})
        elif message.text:
            is_answer = message.role == "assistant" and not message.calls
            is_last = is_answer and self.run and self.run.status == "completed"
            values = {
                "thread_id": self.thread.id,
                "message": view,
                "can_rate": is_answer,
                "can_regenerate": bool(is_last and self.run and self.run.id == message.run_id),
            }
            yield Item(f"m-{message.id}", "answer", values)


def _latest_run(connection: sa.Connection, thread: Thread) -> Run | None:
    column = rows.runs.c
    started = column.thread_id == thread.id, column.started_at.is_not(None)
    query = rows.runs.table.select().where(*started).order_by(column.number.desc()).limit(1)
    return next(iter(rows.runs.fetch(connection, query)), None)


def _results(messages: list[Message]) -> dict[tuple[str, str], Part]:
    """By the asking message too: a model may use one call id in many turns."""
    found: dict[tuple[str, str], Part] = {}
    asker = ""
    for message in messages:
        if message.calls:
            asker = message.id
        found |= {(asker, part["call_id"]): part for part in message.parts if "call_id" in part}
    return found


def _card(caller: Caller, approval: Approval) -> Item:
    return Item(f"a-{approval.id}", "approval", {"card": card_view(caller, approval)})
