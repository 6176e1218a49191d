"""Model calls that are no step of a turn, such as summaries: budgeted and ledgered all the same."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flask_agora.budgets import budget
from flask_agora.loop import model_calls
from flask_agora.loop.metering import Metered, Retries, wait_for_hold
from flask_agora.messages import Json, estimate_tokens, new_id, text_tokens
from flask_agora.providers.base import ModelRequest, Provider, ProviderError, Reply
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Fenced
from flask_agora.store.tables.budgets import holds
from flask_agora.values.actors import Scope

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime


def ask(
    runtime: Runtime, scope: Scope, request: ModelRequest, purpose: str, model: Any = None
) -> Reply:
    """From a job or a tool. Raises `ProviderError`, or `Refusal` if the budget is spent."""
    return _ask(_OwnHold(runtime, scope), runtime.provider(model), request, purpose)


def ask_in_turn(run: ActiveRun, request: ModelRequest, purpose: str, model: Any = None) -> Reply:
    """From a hook of the loop, between two steps.

    It takes over the run's hold, which would else be in its way, counts in the run's usage and
    stops with the run.
    """
    provider = run.runtime.provider(model) if model else run.provider
    return _ask(_RunsHold(run), provider, request, purpose)


@contextlib.contextmanager
def embedding(
    runtime: Runtime, scope: Scope, run_id: str | None, model: str, tokens: int, *, wait: bool
) -> Iterator[Metered]:
    """Hold this many tokens around a call, which sets the ``usage`` of what it is given.

    Raises `Refusal` if the budget has no room. An owner of ``""`` is the tenant.
    """
    attempt = Metered(model, purpose="embedding", input_estimate=tokens)
    without_output = ModelRequest("", [], (), max_tokens=0)
    with _OwnHold(runtime, scope, run_id, wait=wait).paying(attempt, without_output):
        yield attempt


def _ask(
    payer: _OwnHold | _RunsHold, provider: Provider, request: ModelRequest, purpose: str
) -> Reply:
    fixed = request.system + (str(request.tools) if request.tools else "")
    estimate = text_tokens(fixed) + estimate_tokens(request.messages)
    retries = Retries(payer.runtime, provider)
    while True:
        attempt = Metered(retries.provider.model, purpose=purpose, input_estimate=estimate)
        sent = replace(request, tenant=payer.scope["tenant"] or None)
        try:
            with payer.paying(attempt, sent), attempt.stream(retries.provider, sent) as chunks:
                return _last(chunks, payer.go_on)
        except ProviderError as error:
            payer.pause(retries.after(error))


def _last(chunks: Iterator[Any], go_on: Callable[[], None]) -> Reply:
    for chunk in chunks:
        if type(chunk) is Reply:
            return chunk
        go_on()
    raise ProviderError("model_interrupted", "The model's reply ended early.", retryable=True)


class _RunsHold:
    def __init__(self, run: ActiveRun) -> None:
        self.run, self.runtime, self.scope = run, run.runtime, run.record.scope

    @contextlib.contextmanager
    def paying(self, attempt: Metered, request: ModelRequest) -> Iterator[None]:
        model_calls.begin(self.run, attempt, request)
        outcome = "failed"
        try:
            yield
            outcome = "ok"
        finally:
            model_calls.finish(self.run, outcome)

    def go_on(self) -> None:
        if self.run.stopped:
            raise Fenced

    def pause(self, seconds: float) -> None:
        model_calls.pause(self.run, seconds)


class _OwnHold:
    """A row of ``agora_holds``. Whoever deletes it, its call or the sweeper, gives it back."""

    def __init__(
        self, runtime: Runtime, scope: Scope, run_id: str | None = None, *, wait: bool = True
    ) -> None:
        self.runtime, self.scope = runtime, scope
        self._run_id, self._wait = run_id, wait
        self._id = new_id()

    @contextlib.contextmanager
    def paying(self, attempt: Metered, request: ModelRequest) -> Iterator[None]:
        self.runtime.prices.prepare(str(attempt.model))
        hold = wait_for_hold(lambda: self._reserve(attempt, request), self.pause)
        request.max_tokens = hold["max_tokens"]
        outcome = "failed"
        try:
            with self.runtime.leases.calling(self._id):
                yield
            outcome = "ok"
        finally:
            _settle(self.runtime, self._id, hold, attempt.spend(outcome))

    def go_on(self) -> None:
        """Nothing stops it."""

    def pause(self, seconds: float) -> None:
        if not self._wait:
            raise budget.crowded()
        time.sleep(seconds)

    def _reserve(self, attempt: Metered, request: ModelRequest) -> Json | None:
        size = (str(attempt.model), attempt.input_estimate, request.max_tokens)
        with self.runtime.store.write() as connection:
            if hold := budget.reserve(self.runtime, connection, self.scope, *size):
                hold |= {"scope": self.scope, "purpose": attempt.purpose, "run_id": self._run_id}
                until = time.time() + self.runtime.settings.lease_seconds
                connection.execute(holds.insert().values(id=self._id, hold=hold, expires_at=until))
        return hold


def _settle(runtime: Runtime, id: str, hold: Json, spend: budget.Spend) -> None:
    with runtime.store.write() as connection:
        still_held = connection.execute(holds.delete().where(holds.c.id == id)).rowcount
        if not still_held and spend.outcome == "lost":
            return
        held = hold if still_held else None
        entry = budget.record(runtime, connection, hold["scope"], spend, held, hold["run_id"])
    budget.announce(runtime, entry)


def recover_holds(runtime: Runtime) -> None:
    """Settle the calls of dead processes."""
    with runtime.store.read() as connection:
        lapsed = connection.execute(holds.select().where(holds.c.expires_at < time.time())).all()
    for id, hold, _ in lapsed:
        _settle(runtime, id, hold, budget.Spend(hold["model"], None, "lost", hold["purpose"]))
