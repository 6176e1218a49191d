"""Takes a step: gets a reply, and stores it with the calls that it asks for."""

from collections.abc import Iterator

from flask_agora.loop import model_calls
from flask_agora.loop.relay import chunks_of, relay
from flask_agora.messages import Message, clean, estimate_tokens
from flask_agora.providers.base import Chunk, Reply
from flask_agora.runs import lifecycle
from flask_agora.runs.active import ActiveRun, Attempt
from flask_agora.runs.transaction import Transaction
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.errors import RunFailure
from flask_agora.values.records import Call


def take_step(run: ActiveRun) -> None:
    given: Reply | Iterator[Chunk] | None = run.runtime.hooks.first("step", run)
    if given:
        run.attempt = Attempt(None)
        reply = relay(run, run.attempt, chunks_of(given) if isinstance(given, Reply) else given)
    else:
        reply = model_calls.get_reply(run)
    with run.commit() as tx:
        attempt, run.attempt = run.attempt, None
        assert attempt is not None
        model_calls.settle(tx, run.record, attempt, "ok")
        last = run.on_last_step and not given
        run.record.step += 1
        if given:
            run.record.state["given_steps"] = run.record.state.get("given_steps", 0) + 1
        message = _store(tx, run, attempt, reply, calls_allowed=not last)
        if message.calls:
            _open_calls(tx, run, message)
        elif reply.stop == "refusal":
            failure = RunFailure("model_refused", "The model declined to answer.")
            lifecycle.end(tx, run.record, "failed", failure)
        elif reply.stop != "pause" or last:
            lifecycle.end(tx, run.record, "completed")


def _store(
    tx: Transaction, run: ActiveRun, attempt: Attempt, reply: Reply, *, calls_allowed: bool
) -> Message:
    calls_allowed = calls_allowed and reply.stop == "calls"
    parts = [part for part in reply.parts if calls_allowed or part["type"] != "call"]
    message = Message("assistant", parts, attempt.message_id)
    if reply.stop not in ("end", "calls"):
        message.metadata["stopReason"] = reply.stop
    if message.text or message.calls or reply.stop == "pause":
        for hook in run.runtime.hooks["reply"]:
            hook(run, message)
        run.add_message(tx, message)
        run.record.text = message.text or run.record.text
    if attempt.model:
        prompt_tokens = max(reply.usage.prompt_tokens, run.scratch["estimate"])
        run.thread.context_tokens = prompt_tokens + estimate_tokens([message])
    streamed = (clean("".join(attempt.text)), attempt.call_ids)
    if streamed != (message.text, [call["id"] for call in message.calls]):
        tx.emit(run.record, events.snapshot_marker(run.thread.last_seq))
    return message


def _open_calls(tx: Transaction, run: ActiveRun, message: Message) -> None:
    run.record.state["open_step"] = True
    run.calls = [
        Call(
            **run.record.scope,
            run_id=run.id,
            thread_id=run.thread_id,
            step=run.record.step,
            position=position,
            call_id=part["id"],
            tool=part["name"][:128],
            arguments=part["arguments"],
        )
        for position, part in enumerate(message.calls)
    ]
    rows.calls.insert(tx.connection, *run.calls)
