"""Takes a step: gets a reply, and stores it with the calls that it asks for."""

from collections.abc import Iterator
from dataclasses import dataclass

from flask_agora.budgets.ledger import Ledger
from flask_agora.governance.pauses import Pauses
from flask_agora.loop import endings
from flask_agora.loop.metering import Metered
from flask_agora.loop.model_calls import ModelCalls
from flask_agora.loop.relay import chunks_of, relay
from flask_agora.messages import Message, clean, estimate_tokens, new_id
from flask_agora.providers.base import Chunk, Reply
from flask_agora.runs.active import ActiveRun, Attempt
from flask_agora.runs.hooks import Hooks, first
from flask_agora.runs.state import CallProgress, Progress
from flask_agora.runs.transaction import Transaction
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.errors import RunFailure
from flask_agora.values.records import Call


@dataclass
class StepRunner:
    hooks: Hooks
    pauses: Pauses
    ledger: Ledger
    model_calls: ModelCalls

    def take(self, run: ActiveRun) -> None:
        self.pauses.check_run(run.record)
        given: Reply | Iterator[Chunk] | None = first(self.hooks.step, run)
        if given:
            run.attempt = Attempt(None)
            reply = relay(
                self.hooks,
                run,
                run.attempt,
                chunks_of(given) if isinstance(given, Reply) else given,
            )
        else:
            reply = self.model_calls.for_step(run)
        with run.commit() as tx:
            attempt, run.attempt = run.attempt, None
            assert attempt is not None
            if isinstance(attempt, Metered):
                self.ledger.charge(tx, run.record, attempt.spend("ok"))
            last = run.on_last_step and not given
            run.record.step += 1
            if given:
                Progress(run.record).given_steps += 1
            message = self._store(tx, run, attempt, reply, calls_allowed=not last)
            if message.calls:
                _open_calls(tx, run, message)
            elif reply.stop == "refusal":
                failure = RunFailure("model_refused", "The model declined to answer.")
                endings.end(tx, run.record, "failed", failure)
            elif reply.stop != "pause" or last:
                endings.end(tx, run.record, "completed")

    def _store(
        self,
        tx: Transaction,
        run: ActiveRun,
        attempt: Attempt,
        reply: Reply,
        *,
        calls_allowed: bool,
    ) -> Message:
        calls_allowed = calls_allowed and reply.stop == "calls"
        parts = [part for part in reply.parts if calls_allowed or part["type"] != "call"]
        message = Message("assistant", parts, attempt.message_id)
        if reply.stop not in ("end", "calls"):
            message.metadata["stopReason"] = reply.stop
        if message.text or message.calls or reply.stop == "pause":
            for hook in self.hooks.reply:
                hook(run, message)
            run.add_message(tx, message)
            self.hooks.tell_of_message(tx, run, message)
            run.record.text = message.text or run.record.text
        if isinstance(attempt, Metered):
            prompt_tokens = max(reply.usage.prompt_tokens, attempt.input_estimate)
            run.thread.context_tokens = prompt_tokens + estimate_tokens([message])
        streamed = (clean("".join(attempt.text)), attempt.call_ids)
        if streamed != (message.text, [call["id"] for call in message.calls]):
            tx.emit(run.record, events.snapshot_marker(run.thread.last_seq))
        return message


def _open_calls(tx: Transaction, run: ActiveRun, message: Message) -> None:
    Progress(run.record).open_step = True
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
    for call in run.calls:
        CallProgress(call).key = new_id()
    rows.calls.insert(tx.connection, *run.calls)
