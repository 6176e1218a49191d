"""Lets a message such as "yes" or "não" decide the card that it answers."""

import json
import re
import time
from dataclasses import dataclass

import sqlalchemy as sa

from flask_agora.governance.approvals.deciders import Deciders
from flask_agora.governance.approvals.decisions import Decisions
from flask_agora.host.locales import reader
from flask_agora.host.settings import Settings
from flask_agora.loop.decision_words import DecisionWords, Meaning, plain
from flask_agora.loop.threads import Threads, scoped_key
from flask_agora.messages import Json
from flask_agora.runs import waits
from flask_agora.runs.state import Answering, is_awaited, stream_of
from flask_agora.runs.submission import Submission
from flask_agora.store import message_rows, rows
from flask_agora.store.database import Store
from flask_agora.values.errors import Refusal
from flask_agora.values.phrases import Phrase
from flask_agora.values.records import Approval, Decision, Run, Thread

_MAX_CHARS = 200
_ID = re.compile(r" #([0-9a-f]{32})(?:/(\d{1,9}))?\b")


@dataclass
class TextDecisions:
    settings: Settings
    store: Store
    threads: Threads
    deciders: Deciders
    decisions: Decisions

    def __post_init__(self) -> None:
        words = self.settings.text_decisions
        self._words = DecisionWords(words) if words else None

    def decide(self, submission: Submission) -> Run | None:
        """The run that was decided, or ``None`` for an ordinary message."""
        is_bare = not (submission.attachments or submission.regenerate or submission.approval_id)
        if not (is_bare and submission.thread_id and len(submission.text) <= _MAX_CHARS):
            return None
        text = plain(submission.text)
        meaning = self._meaning(_ID.sub("", text, count=1))
        if meaning is None:
            return None
        actor = submission.actor
        thread = self.threads.find(actor, submission.thread_id, made_up=submission.made_up_id)
        if thread is None or Answering(thread).handed_over:
            return None
        key, earlier = _key_of(submission), self._decided_by_text(thread)
        # A "yes" that is sent again must not answer the card that came next.
        approval_id = next((d.approval_id for d in earlier if key and d.send_key == key), None)
        with self.store.read() as connection:
            approval = rows.approvals.get(connection, approval_id) if approval_id else None
        if approval is None:
            named = _ID.search(text)
            approval = self._answered(submission, thread, named[1] if named else None)
            if approval is None:
                return None
            if not (key or named):
                self._refuse_a_possible_repeat(approval, earlier)
            revision = int(named[2]) if named and named[2] else 1
            self._decide(submission, approval, meaning, revision)
        with self.store.read() as connection:
            return _top_run(connection, approval)

    def _meaning(self, text: str) -> Meaning | None:
        # Checked first, so that an ordinary message does not ask the host for its locale.
        if self._words is None or text not in self._words:
            return None
        who = reader()
        return self._words.meaning(text, who.locale and who.language)

    def _decide(
        self, submission: Submission, approval: Approval, meaning: Meaning, revision: int
    ) -> None:
        decision: Json = {
            "revision": revision,
            "send_key": _key_of(submission),
            **meaning._asdict(),
        }
        actor, typed = submission.actor, submission.text.strip()
        try:
            self.decisions.decide(actor, approval.id, via="text", typed=typed, **decision)
        except Refusal as refusal:
            if refusal.code != "changed":
                raise
            # A plain-text client has no card, so the refusal carries the card's content.
            now = refusal.details["approval"]
            facts = (now["arguments"], now["details"].get("preview"))
            shown = " ".join(json.dumps(each, ensure_ascii=False) for each in facts if each)
            message = Phrase(
                "This request has changed. It is now: %(request)s. To approve it, use its card, "
                "or add %(id)s to your answer.",
                request=f"{now['tool']} {shown}",
                id=f"#{now['id']}/{now['revision']}",
            )
            raise Refusal(409, "changed", message, details=refusal.details) from None

    def _decided_by_text(self, thread: Thread) -> list[Decision]:
        column = rows.decisions.c
        with self.store.read() as connection:
            return rows.decisions.where(
                connection, column.thread_id == thread.id, column.via == "text"
            )

    def _refuse_a_possible_repeat(self, approval: Approval, earlier: list[Decision]) -> None:
        """Without an idempotency key, a second answer in a turn may be a retry of the first."""
        with self.store.read() as connection:
            turn = _top_run(connection, approval)
        keyless = (each for each in earlier if each.send_key is None)
        if any(each.created_at >= turn.created_at for each in keyless):
            raise Refusal(
                409,
                "ambiguous_decision",
                Phrase(
                    "This may be the last answer, sent again. To decide the next card, send an "
                    "idempotency key, or add its id: %(id)s.",
                    id=f"#{approval.id} ({approval.tool})",
                ),
            )

    def _answered(self, submission: Submission, thread: Thread, id: str | None) -> Approval | None:
        column = rows.approvals.c
        live = column.status == "pending", column.expires_at > time.time()
        with self.store.read() as connection:
            pending = rows.approvals.where(connection, column.thread_id == thread.id, *live)
            if id:
                meant = [each for each in pending if each.id == id]
            else:
                meant = _last_cards(connection, thread, pending) if pending else []
        meant = [a for a in meant if self.deciders.may_decide(submission.actor, a)]
        if len(meant) > 1:
            raise _ambiguous(Phrase("Several approvals are waiting."), meant)
        return meant[0] if meant else None


def _key_of(submission: Submission) -> str | None:
    """The idempotency key. A retrying AG-UI client changes the run id, but not the message id."""
    message_id = submission.metadata.get("clientId")
    key = ascii((message_id, submission.text)) if message_id else submission.idempotency_key
    return key and scoped_key(submission.actor, key)


def _last_cards(
    connection: sa.Connection, thread: Thread, pending: list[Approval]
) -> list[Approval]:
    """The latest turn's pending approvals, unless it asks a question too."""
    run_id = message_rows.last_run_id(connection, thread)
    run = rows.runs.get(connection, run_id) if run_id else None
    if run is None or run.status not in ("running", "waiting", "completed"):
        return []
    if asked := {interrupt["id"] for _, interrupt in waits.on_people(connection, run.id)}:
        cards = [each for each in pending if each.id in asked]
        if run.status == "running" and cards:
            # The sender may not have seen these yet. Queued, the answer would wait behind them.
            raise _ambiguous(Phrase("The turn is still running."), cards)
        return cards if len(cards) == len(asked) else []
    if run.status == "running":
        return []
    return [each for each in pending if _top_run(connection, each).id == run.id]


def _ambiguous(why: Phrase, cards: list[Approval]) -> Refusal:
    choices = ", ".join(f"#{each.id} ({each.tool})" for each in cards)
    message = Phrase("%(cause)s Use a card, or add its id: %(ids)s.", cause=why, ids=choices)
    return Refusal(409, "ambiguous_decision", message)


def _top_run(connection: sa.Connection, approval: Approval) -> Run:
    """The run in whose stream the card appeared."""
    run = rows.runs.get(connection, approval.run_id)
    assert run is not None
    return (rows.runs.get(connection, stream_of(run)[1]) if is_awaited(run) else None) or run
