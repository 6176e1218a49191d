"""Gets one reply from the model: within budget, with retries, and every attempt in the ledger."""

import time
from functools import partial

from flask_agora import signals
from flask_agora.budgets import budget
from flask_agora.loop import prompt
from flask_agora.loop.metering import Metered, Retries, wait_for_hold
from flask_agora.loop.relay import relay
from flask_agora.messages import Json
from flask_agora.providers.base import ModelRequest, PromptTooLong, ProviderError, Reply
from flask_agora.runs.active import ActiveRun, Attempt
from flask_agora.runs.transaction import Fenced, Transaction
from flask_agora.values import events
from flask_agora.values.records import Run


def get_reply(run: ActiveRun) -> Reply:
    """Leaves ``run.attempt`` for the caller to settle, in the transaction that stores the reply."""
    retries = Retries(run.runtime, run.provider)
    while True:
        request = prompt.build_request(run)
        run.scratch["estimate"] = estimate = prompt.request_tokens(run, request)
        attempt = Metered(run.provider.model, input_estimate=estimate)
        begin(run, attempt, request)
        run.runtime.overheads.remember(run.record, run.scratch["overhead"])
        try:
            with attempt.stream(run.provider, request) as chunks:
                return relay(run, attempt, chunks)
        except ProviderError as error:
            finish(run, "failed")
            if not (isinstance(error, PromptTooLong) and _made_shorter(run, request)):
                pause(run, retries.after(error))
                # A run that has fallen back stays there, so its later steps do not wait again.
                run.provider = retries.provider


def _made_shorter(run: ActiveRun, request: ModelRequest) -> bool:
    return any(hook(run, request) for hook in run.runtime.hooks["prompt_too_long"])


def pause(run: ActiveRun, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not run.stopped and run.bell.wait(deadline - time.monotonic()):
        pass
    if run.stopped:
        raise Fenced


def begin(run: ActiveRun, attempt: Metered, request: ModelRequest) -> None:
    """Reserve, unless the last transaction has, and lower the request's cap to the budget."""
    run.runtime.prices.prepare(str(attempt.model))
    hold = run.record.hold
    fits = hold and (not hold["limits"] or hold["input_tokens"] >= attempt.input_estimate)
    if not (hold and fits and hold["model"] == attempt.model):
        hold = wait_for_hold(partial(_reserve, run, attempt, request), partial(pause, run))
    if hold["limits"]:
        request.max_tokens = min(request.max_tokens, hold["max_tokens"])
    signals.notify(signals.model_called, run.runtime.app, run=run.record, model=attempt.model)
    attempt.started_at = time.time()
    run.attempt = attempt
    if run.stopped:
        raise Fenced


def _reserve(run: ActiveRun, attempt: Metered, request: ModelRequest) -> Json | None:
    with run.commit() as tx:
        model = str(attempt.model)
        budget.reserve_for(tx, run.record, model, attempt.input_estimate, request.max_tokens)
    return run.record.hold


def settle(tx: Transaction, run: Run, attempt: Attempt, outcome: str) -> None:
    if isinstance(attempt, Metered):
        budget.settle(tx, run, attempt.spend(outcome))


def finish(run: ActiveRun, outcome: str) -> None:
    """Settle an attempt whose reply is not stored, and take back what it streamed."""
    with run.commit() as tx:
        if attempt := run.attempt:
            settle(tx, run.record, attempt, outcome)
            if attempt.streamed:
                tx.emit(run.record, events.snapshot_marker(run.thread.last_seq))
        run.attempt = None
