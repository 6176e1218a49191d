"""Gets one reply from the model: within budget, with retries, and every attempt in the ledger."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace

from flask_agora import events
from flask_agora.cost import Usage
from flask_agora.errors import Refusal
from flask_agora.messages import text_tokens
from flask_agora.providers.base import (
    Chunk,
    ModelRequest,
    PromptTooLong,
    Provider,
    ProviderError,
    Reply,
)
from flask_agora.records import Run
from flask_agora.runs import budget, prompt
from flask_agora.runs.active import ActiveRun, Attempt
from flask_agora.runs.change import Change, Fenced
from flask_agora.runs.relay import relay

_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30


def get_reply(run: ActiveRun) -> Reply:
    """Leaves ``run.attempt`` for the caller to settle, in the transaction that stores the reply."""
    failures = 0
    while True:
        request = prompt.build_request(run)
        provider = _provider(run, failures)
        try:
            return _attempt(run, provider, request)
        except ProviderError as error:
            _discard(run)
            if isinstance(error, PromptTooLong) and _made_shorter(run, request):
                continue
            failures += 1
            if not error.retryable or failures >= _most_attempts(run):
                raise
            pause = error.retry_after or _BACKOFF_SECONDS * 2 ** (failures - 1)
            if _provider(run, failures) is provider:
                _pause(run, min(pause, _MAX_BACKOFF_SECONDS) * random.uniform(1, 1.25))


def _most_attempts(run: ActiveRun) -> int:
    settings = run.runtime.settings
    return settings.model_attempts * (2 if settings.fallback_model else 1)


def _provider(run: ActiveRun, failures: int) -> Provider:
    settings = run.runtime.settings
    if failures < settings.model_attempts:
        return run.provider
    return run.runtime.provider(settings.fallback_model)


def _made_shorter(run: ActiveRun, request: ModelRequest) -> bool:
    return any(hook(run, request) for hook in run.runtime.hooks["prompt_too_long"])


def _pause(run: ActiveRun, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not run.stopped and run.bell.wait(deadline - time.monotonic()):
        pass
    if run.stopped:
        raise Fenced


def _attempt(run: ActiveRun, provider: Provider, request: ModelRequest) -> Reply:
    run.scratch["estimate"] = estimate = prompt.request_tokens(run, request)
    request.max_tokens = min(request.max_tokens, _reserve(run, provider.model, estimate))
    attempt = run.attempt = Attempt(provider.model)
    source = provider.stream(request)
    try:
        return relay(run, attempt, _metered(attempt, source))
    finally:
        if close := getattr(source, "close", None):
            close()


def _metered(attempt: Attempt, source: Iterator[Chunk]) -> Iterator[Chunk]:
    """Note usage before any filter, so that a reply which one rejects is still paid for."""
    for chunk in source:
        if type(chunk) is Usage:
            attempt.usage = chunk
            continue
        if type(chunk) is Reply:
            attempt.usage = chunk.usage
        yield chunk


def _reserve(run: ActiveRun, model: str, estimate: int) -> int:
    """The output cap that the budget allows. The last transaction has usually reserved it."""
    deadline = time.monotonic() + budget.WAIT_SECONDS
    hold = run.record.hold
    while not hold or hold["model"] != model or (hold["kinds"] and hold["input_tokens"] < estimate):
        with run.commit() as tx:
            reserved = budget.reserve_for(tx, run.record, model, estimate)
        if not reserved:
            if time.monotonic() > deadline:
                raise Refusal(429, "quota_exceeded", "Other calls are using the budget.")
            _pause(run, random.uniform(0.1, 0.25))
        hold = run.record.hold
    return int(hold["max_tokens"])


def settle(tx: Change, run: Run, attempt: Attempt, outcome: str) -> None:
    if attempt.model is None:
        return
    usage = attempt.usage or Usage()
    if outcome != "ok":
        # A provider reports its output only at the end, which this attempt may not have reached.
        streamed = text_tokens("".join(attempt.text))
        usage = replace(usage, output_tokens=max(usage.output_tokens, streamed))
    budget.settle(tx, run, budget.Spend(attempt.model, usage, outcome, "chat", attempt.started_at))


def _discard(run: ActiveRun) -> None:
    with run.commit() as tx:
        if attempt := run.attempt:
            settle(tx, run.record, attempt, "failed")
            if attempt.streamed:
                tx.emit(run.record, events.snapshot_marker(run.thread.last_seq))
        run.attempt = None
