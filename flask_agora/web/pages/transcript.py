"""A stored thread as the list of items that the chat page shows."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa
from markupsafe import Markup

from flask_agora.features.delegation.state import Children
from flask_agora.features.questions.forms import Forms, Questions
from flask_agora.governance.approvals.comments import Asked
from flask_agora.loop.regenerating import may_regenerate
from flask_agora.messages import Json, Message, Part
from flask_agora.routing.rendering import render_macro
from flask_agora.routing.routes import Caller
from flask_agora.runs import stop_reasons
from flask_agora.runs.lifecycle import failure_of
from flask_agora.runs.state import Progress
from flask_agora.runs.views import message_views
from flask_agora.store import message_rows, rows
from flask_agora.values.records import UNSETTLED, Approval, Run, Thread
from flask_agora.values.shapes import MessageView
from flask_agora.web.pages.cards import card_view

_INTERRUPTED = ("failed", "cancelled")


class Item(NamedTuple):
    """An element of the page: its id, and the macro of ``chat/items.html`` that draws it."""

    id: str
    macro: str
    values: Json

    def render(self) -> Markup:
        """Render with a revision, by which the page skips items that have not changed."""
        html = render_macro("chat/items.html", self.macro, **self.values)
        revision = hashlib.sha256(html.encode()).hexdigest()[:12]
        return Markup('<div id="{}" data-revision="{}">{}</div>').format(self.id, revision, html)


def revision_of(items: Iterable[Item]) -> str:
    """The revision of a whole page, without drawing it."""
    return hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:16]


@dataclass
class Transcript:
    caller: Caller
    thread: Thread
    messages: list[Message]
    approvals: list[Approval]
    run: Run | None
    """The latest run that has started."""
    interrupted: list[Run]
    """Earlier runs that failed or were stopped, in order."""
    has_earlier: bool

    @classmethod
    def read(cls, caller: Caller, thread_id: str, size: int) -> "Transcript":
        """The last ``size`` messages, so that a long thread costs no more than a short one."""
        thread = caller.runtime.threads.owned(caller.actor, thread_id)
        skipped = max(thread.last_seq - size, 0)
        with caller.runtime.store.read() as connection:
            # Read the run first, so that it is never shown as ended without its last message.
            run = _latest_run(connection, thread)
            messages = message_rows.read(connection, thread.id, skipped)
            column = rows.approvals.c
            since = messages[0].created_at if messages and skipped else 0
            recent = column.status.in_(UNSETTLED) | (column.settled_at >= since)
            approvals = rows.approvals.where(connection, column.thread_id == thread.id, recent)
            interrupted = _interrupted_before(connection, run, since) if run else []
        return cls(caller, thread, messages, approvals, run, interrupted, skipped > 0)

    @property
    def activity(self) -> Json:
        """From this the widget tells its page when an action has ended."""
        actions = [{"id": a.id, "tool": a.tool, "status": a.status} for a in self.approvals]
        return {"running": self.running_id is not None, "actions": actions}

    @property
    def running_id(self) -> str | None:
        return self.run.id if self.run and self.run.status == "running" else None

    @property
    def is_at_rest(self) -> bool:
        """Whether no run, sub-agent or approval can go on without writing to the thread's row."""
        is_open = any(each.status in (*UNSETTLED, "unknown") for each in self.approvals)
        has_ended = self.run is None or self.run.ended
        return has_ended and not is_open and Children(self.thread).started is None

    @cached_property
    def results(self) -> dict[tuple[str, str], Part]:
        """Results by message and call id, since a model may reuse a call id in many turns."""
        found: dict[tuple[str, str], Part] = {}
        asker = ""
        for message in self.messages:
            if message.calls:
                asker = message.id
            found |= {(asker, part["call_id"]): part for part in message.parts if "call_id" in part}
        return found

    @cached_property
    def _approval_by_id(self) -> dict[str, Approval]:
        return {approval.id: approval for approval in self.approvals}

    def history(self) -> Iterator[Item]:
        """Messages, and among them each card at the time when it was asked for."""
        cards = deque(sorted(self.approvals, key=lambda approval: approval.created_at))
        carded = {(approval.run_id, approval.call_id) for approval in cards}
        marks = self._interruptions()
        for message in self.messages:
            while cards and cards[0].created_at < message.created_at:
                yield self._card(cards.popleft())
            if run := marks.get(message.id):
                yield Item(f"r-{run.id}", "interrupted", {"error": failure_of(run)})
            yield from self._said(message)
            if reason := stop_reasons.of_message(message):
                yield self._stop_notice(message, reason)
            for position, call in enumerate(message.calls):
                if (message.run_id, call["id"]) not in carded:
                    yield from self._called(message, position, call)
        yield from map(self._card, cards)

    def ending(self, delay: str | None = None) -> Iterator[Item]:
        """What follows the messages, stored or streaming. ``delay`` says why a run is silent."""
        runtime, thread, run = self.caller.runtime, self.thread, self.run
        has_children = Children(thread).started is not None
        if runtime.plugin(Questions) and (has_children or (run and not run.ended)):
            for form in runtime.parts.get(Forms).pending(thread.id):
                yield Item(f"f-{form['id']}", "question", {"form": form})
        for child in self._detached() if has_children else ():
            yield Item(f"s-{child.id}", "detached", {"name": child.agent, "run_id": child.id})
        if self.running_id:
            yield Item("run", "working", {"delay": delay})
        elif run and _needs_mark(run):
            again = thread.id if may_regenerate(thread) else None
            yield Item("run", "interrupted", {"error": failure_of(run), "thread_id": again})
        for queued in runtime.threads.queue(thread):
            values = {"thread_id": thread.id, "run_id": queued["runId"], "text": queued["message"]}
            files = {"files": queued.get("attachments", ())}
            yield Item(f"q-{queued['runId']}", "queued", values | files)

    def _interruptions(self) -> dict[str, Run]:
        """The run that left a turn unfinished, by the id of the next turn's message."""
        found, runs = {}, deque(self.interrupted)
        for last, message in pairwise(each for each in self.messages if each.role != "note"):
            run = None
            while message.role == "user" and runs and _started_before(runs[0], message):
                run = runs.popleft()
            # A later try may have answered after all.
            if run and not _started_before(run, last):
                found[message.id] = run
        return {id: run for id, run in found.items() if _needs_mark(run)}

    def _card(self, approval: Approval) -> Item:
        return Item(f"a-{approval.id}", "approval", {"card": card_view(self.caller, approval)})

    def _stop_notice(self, message: Message, reason: str) -> Item:
        latest = next(each for each in reversed(self.messages) if each.role != "note")
        # A later run that failed or was stopped has a button of its own.
        is_current = self.run is None or self.run.id == message.run_id
        values = {
            "thread_id": self.thread.id,
            "reason": reason,
            "cut_call": stop_reasons.has_cut_call(message),
            "is_last": message is latest and is_current and may_regenerate(self.thread),
        }
        return Item(f"m-{message.id}-stop", "stop_notice", values)

    def _said(self, message: Message) -> Iterator[Item]:
        for view in message_views([message]):
            id, metadata = f"m-{view['id']}", view.get("metadata", {})
            for position, made in enumerate(metadata.get("serverCalls", ())):
                yield Item(f"{id}-server{position}", "tool_call", _server_call(made))
            if view["role"] == "user":
                yield Item(id, "user_message", {"message": view})
            elif view["role"] == "reasoning":
                yield Item(id, "reasoning", {"text": view["content"]})
            elif message.role == "note" and "handover" in metadata:
                yield Item(id, "from_desk", {"message": view})
            elif message.role == "note" and "approvalId" in metadata:
                yield from self._about_approval(id, view, metadata)
            elif message.role != "tool" and message.text:
                yield Item(id, "answer", {"message": view, **self._offers(message)})
            for position, shown in enumerate(metadata.get("ui", ())):
                yield Item(f"{id}-ui{position}", "component", {"view": shown})
            if images := metadata.get("resultImages"):
                yield Item(f"{id}-images", "result_images", {"images": images})
            if files := metadata.get("files"):
                yield Item(f"{id}-files", "downloads", {"files": files})

    def _about_approval(self, id: str, view: MessageView, about: Json) -> Iterator[Item]:
        found = self._approval_by_id.get(about["approvalId"])
        if "commentId" in about:
            if found and not about["byRequester"]:
                is_last = [each.id for each in found.comments[-1:]] == [about["commentId"]]
                is_open = found.status == "pending" and Asked(self.thread).awaits_answer == found.id
                values = {"id": found.id, "tool": found.tool, "asks": is_last and is_open}
                yield Item(id, "commented", values)
        # Once an unknown outcome is settled, a later note says how.
        elif not (found and about["status"] == "unknown" != found.status):
            known = {"result": found.result, "reason": found.reason} if found else {}
            yield Item(id, "outcome", {"message": view, **known})

    def _offers(self, message: Message) -> Json:
        is_answer = message.role == "assistant" and not message.calls
        is_answer = is_answer and not stop_reasons.has_cut_call(message)
        run = self.run
        ends_thread = run is not None and (run.id, run.status) == (message.run_id, "completed")
        return {
            "thread_id": self.thread.id,
            "can_rate": is_answer,
            "can_regenerate": is_answer and ends_thread and may_regenerate(self.thread),
        }

    def _called(self, message: Message, position: int, call: Part) -> Iterator[Item]:
        id, result = f"m-{message.id}-{position}", self.results.get((message.id, call["id"]))
        waiting = result is None and self.run is not None and self.run.status == "waiting"
        if answers := result and _answers(call, result):
            yield Item(id, "answers", answers)
        elif result and result["metadata"].get("ui") and call["name"].startswith("show_"):
            return  # The component is all there is to see.
        elif not (waiting and call["name"] == "ask"):
            yield Item(id, "tool_call", {"call": call, "result": result, "waiting": waiting})

    def _detached(self) -> list[Run]:
        thread, run = rows.threads.c, rows.runs.c
        active = sa.select(thread.active_run_id).where(thread.root_id == self.thread.id)
        with self.caller.runtime.store.read() as connection:
            return rows.runs.where(connection, run.id.in_(active), run.background)


def _server_call(made: Json) -> Json:
    """In the shape of a call of the app's own tools, with its result."""
    pages = (f"{page['title']}\n{page['url'] or ''}" for page in made["sources"])
    status = "failed" if made["error"] else "succeeded"
    result = {"text": made["error"] or "\n\n".join(pages), "error": made["error"]}
    call = {"name": made["tool"], "arguments": made["arguments"]}
    return {"call": call, "result": result | {"metadata": {"status": status}}}


def _latest_run(connection: sa.Connection, thread: Thread) -> Run | None:
    column = rows.runs.c
    started = column.thread_id == thread.id, column.started_at.is_not(None)
    query = rows.runs.table.select().where(*started).order_by(column.number.desc()).limit(1)
    return next(iter(rows.runs.fetch(connection, query)), None)


def _interrupted_before(connection: sa.Connection, latest: Run, since: float) -> list[Run]:
    if latest.number == 1:
        return []
    column = rows.runs.c
    earlier = column.thread_id == latest.thread_id, column.number < latest.number
    unfinished = column.status.in_(_INTERRUPTED), column.started_at >= since
    return rows.runs.where(connection, *earlier, *unfinished, order=column.number)


def _started_before(run: Run, message: Message) -> bool:
    return run.id != message.run_id and (run.started_at or 0) < message.created_at


def _needs_mark(run: Run) -> bool:
    """A stop reason has a notice of its own, and a superseded run has its card or form."""
    progress = Progress(run)
    return run.status in _INTERRUPTED and not (progress.stop_reason or progress.superseded)


def _answers(call: Part, result: Part) -> Json | None:
    """``None`` unless this is a form with its answers: a hook may have rewritten the result."""
    if call["name"] != "ask" or result["error"]:
        return None
    try:
        given = json.loads(result["text"])
        asked = call["arguments"]["questions"]
        return {"asked": asked, "given": dict(given["answers"]), "skipped": "skipped" in given}
    except (ValueError, KeyError, TypeError):
        return None
