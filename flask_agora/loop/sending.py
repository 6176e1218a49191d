"""Accepts a message: checks it, commits it, and starts or queues its run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy.exc import IntegrityError

from flask_agora.budgets import budget, rate_limits
from flask_agora.host.agents import Agent
from flask_agora.host.contexts import request_origin
from flask_agora.host.identity import Identity
from flask_agora.host.json_values import is_text
from flask_agora.loop import driver, stopping, threads
from flask_agora.loop.threads import scoped_key
from flask_agora.messages import Json, Message, Part, clean, estimate_tokens, new_id, text_part
from flask_agora.runs import lifecycle
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.follow import RunFollower
from flask_agora.runs.transaction import Transaction, change
from flask_agora.runs.views import run_view
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.actors import Actor
from flask_agora.values.errors import ConfigurationError, Refusal, not_found
from flask_agora.values.records import Run, Thread
from flask_agora.values.shapes import ResultView

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime

TITLE_CHARS = 80


@dataclass(kw_only=True, slots=True)
class Submission:
    """A message on its way in. ``send`` hooks may change it."""

    actor: Actor
    text: str = ""
    identity: Identity | None = None
    thread_id: str | None = None
    made_up_id: bool = False
    """The client may have chosen ``thread_id``: if it names no thread, one is made for it."""
    hidden: bool = False
    agent: str | None = None
    persona: str | None = None
    model: str | None = None
    attachments: Sequence[str] = ()
    idempotency_key: str | None = None
    regenerate: bool = False
    calls_model: bool = True
    """False if a feature will take the run's steps, so that nothing is reserved for them."""
    parts: list[Part] = field(default_factory=list)
    """Stored with the text, such as attachments."""
    metadata: Json = field(default_factory=dict)
    """Of the message."""
    input: Json = field(default_factory=dict)
    """Kept as part of ``run.input``."""


@dataclass(slots=True)
class Sent:
    run: Run
    follower: RunFollower
    """To be closed by the caller."""
    queued: bool = False


def send(runtime: Runtime, submission: Submission) -> Sent:
    """Needs an app context. Returns once the message is committed; in eager mode, once answered."""
    _check(runtime, submission)
    with runtime.eagerly():
        known = _resent(runtime, submission) or runtime.hooks.first("send", submission)
        if known is None:
            try:
                return _accept(runtime, submission)
            except IntegrityError:
                # Two requests with one key, or one made-up thread id, met. The other one won.
                known = _resent(runtime, submission)
                if known is None:
                    return _accept(runtime, submission)
    run = threads.owned_run(runtime, submission.actor, known.id)
    return Sent(run, RunFollower(runtime, run).attach(), run.status == "queued")


def _check(runtime: Runtime, submission: Submission) -> None:
    limits = runtime.settings.limits
    if len(submission.text) > limits.message_chars:
        message = f"A message may have at most {limits.message_chars:,} characters."
        raise Refusal(413, "message_too_long", message)
    if len(submission.attachments) > limits.attachments:
        message = f"A message may have at most {limits.attachments} attachments."
        raise Refusal(400, "too_many_attachments", message)
    if submission.regenerate and not submission.thread_id:
        raise Refusal(400, "invalid_request", "threadId: needed to regenerate.")
    if not (submission.text.strip() or submission.attachments or submission.regenerate):
        raise Refusal(400, "invalid_request", "message: it is empty.")
    submission.text = clean(submission.text)


def _resent(runtime: Runtime, submission: Submission) -> Run | None:
    if submission.idempotency_key is None:
        return None
    key = scoped_key(submission.actor, submission.idempotency_key)
    with runtime.store.read() as connection:
        found = rows.runs.where(connection, rows.runs.c.idempotency_key == key)
    # Taken once, before any hook has changed the text.
    digest = threads.text_digest(runtime, submission.actor, submission.text)
    digest = submission.input.setdefault("digest", digest)
    if found and found[0].input["digest"] != digest:
        raise Refusal(422, "idempotency_mismatch", "That key was used for another message.")
    return found[0] if found else None


def _accept(runtime: Runtime, submission: Submission) -> Sent:
    thread, is_new = _thread_for(runtime, submission)
    run = _new_run(runtime, submission, thread)
    model = runtime.model_of(run) if submission.calls_model else None
    follower = RunFollower(runtime, run)
    try:
        with change(runtime, thread if is_new else thread.id) as tx:
            active = _store(tx, submission, run, model)
    except BaseException as error:
        follower.close()
        if isinstance(error, budget.QuotaExceeded):
            error.announce(runtime, submission.actor)
        raise
    if active is None:
        return Sent(run, follower.attach(), queued=True)
    active.actor = submission.actor
    runtime.leases.hold(active)
    runtime.tasks.spawn(driver.drive, active)
    return Sent(run, follower)


def _thread_for(runtime: Runtime, submission: Submission) -> tuple[Thread, bool]:
    actor, id = submission.actor, submission.thread_id
    if id is not None:
        if thread := threads.find(runtime, actor, id, made_up=submission.made_up_id):
            return thread, False
        if not submission.made_up_id:
            raise not_found("thread")
    title = " ".join(submission.text[: 4 * TITLE_CHARS].split())
    if len(title) > TITLE_CHARS:
        title = title[: TITLE_CHARS - 1].rstrip() + "…"
    alias = None if id is None else scoped_key(actor, id)
    return Thread(**actor.scope, title=title, alias=alias, hidden=submission.hidden), True


def choose_agent(runtime: Runtime, actor: Actor, name: str | None) -> Agent:
    declarations = runtime.declarations
    if resolver := declarations.callback.get("agent_resolver"):
        chosen = resolver(actor, name) or declarations.default_agent.name
        if not is_text(chosen):
            raise ConfigurationError(
                f"agent_resolver returned a {type(chosen).__name__}. Return a name or None."
            )
        name = chosen
    agent = declarations.agents.get(name) if name else declarations.default_agent
    if agent is None or not agent.admits(actor):
        raise Refusal(400, "agent_not_found", "There is no such agent.")
    return agent


def choose_persona(agent: Agent, asked: str | None, pinned: str | None = None) -> str | None:
    if asked and not agent.persona(asked):
        raise Refusal(400, "persona_not_found", "This agent has no such persona.")
    return asked or (pinned if agent.persona(pinned) else agent.default_persona)


def _new_run(runtime: Runtime, submission: Submission, thread: Thread) -> Run:
    actor, key = submission.actor, submission.idempotency_key
    agent = choose_agent(runtime, actor, submission.agent or thread.agent)
    parts = submission.parts + ([text_part(submission.text)] if submission.text.strip() else [])
    message = {"id": new_id(), "parts": parts, "metadata": submission.metadata}
    return Run(
        **actor.scope,
        thread_id=thread.id,
        root_thread_id=thread.id,
        agent=agent.name,
        persona=choose_persona(agent, submission.persona, thread.persona),
        model=runtime.catalog.choose(actor, agent, submission.model, thread.model),
        idempotency_key=None if key is None else scoped_key(actor, key),
        input={
            **submission.input,
            **runtime.identities.remember(actor, submission.identity),
            "origin": request_origin(runtime.app),
            **({"from_code": True} if submission.identity is None else {}),
        },
        state={} if submission.regenerate else {"message": message},
    )


def _store(
    tx: Transaction, submission: Submission, run: Run, model: str | None
) -> ActiveRun | None:
    """Return the run, claimed, if it can start now."""
    thread, runtime = tx.root, tx.runtime
    if thread.deleted_at:
        raise not_found("thread")
    rate_limits.admit(tx, run)
    thread.agent, thread.persona = run.agent, run.persona
    if submission.regenerate:
        threads.drop_last_answer(tx)
    elif thread.active_run_id and (current := tx.run(thread.active_run_id)).status == "waiting":
        stopping.stop(tx, current, "cancelled", superseded=True)
    if thread.active_run_id:
        most = runtime.settings.limits.queued_messages
        if thread.queued >= most:
            raise Refusal(429, "queue_full", f"A thread may have at most {most} queued messages.")
        lifecycle.enqueue(tx, run)
        return None
    is_first = thread.last_seq == 0
    tx.add_run(run)
    lifecycle.claim(tx, run)
    active = ActiveRun(runtime, run, thread)
    tx.track(run, active.writer)
    message = lifecycle.begin(tx, run)
    if message is None:
        tx.emit(run, events.snapshot_marker(thread.last_seq))
    elif is_first:
        active.messages = [message]
    if model:
        _reserve(tx, run, model, message)
    return active


def _reserve(tx: Transaction, run: Run, model: str, message: Message | None) -> None:
    """A hold that covers the first step spares that step a transaction of its own."""
    overheads = tx.runtime.overheads
    earlier = tx.root.context_tokens or overheads.of_actor(run)
    tokens = earlier + estimate_tokens([message] if message else [])
    budget.reserve_for(tx, run, model, tokens, spare=0 if earlier else overheads.of_tenant(run))


def outcome(runtime: Runtime, sent: Sent) -> ResultView:
    """Wait until the run ends or waits, and return it as clients see it."""
    for batch in sent.follower.batches():
        if sent.queued and not batch and _is_behind_a_wait(runtime, sent.run):
            break
    sent.follower.close()
    with runtime.store.read() as connection:
        return run_view(connection, rows.runs.get(connection, sent.run.id) or sent.run)


def _is_behind_a_wait(runtime: Runtime, run: Run) -> bool:
    """Its turn comes only when a person decides, which may be days from now."""
    column = rows.runs.c
    with runtime.store.read() as connection:
        waiting = column.thread_id == run.thread_id, column.status == "waiting"
        return bool(rows.runs.where(connection, *waiting))
