"""A run and a call as the loop, the hooks and the tools see them."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flask_agora.host import amending, arguments, writes
from flask_agora.host.agents import Agent, Persona
from flask_agora.host.contexts import host_context
from flask_agora.host.tasks import Wakeup
from flask_agora.host.tools import Approver, Tool
from flask_agora.messages import Json, Message, new_id
from flask_agora.providers.base import Provider
from flask_agora.runs.globals import actor_var, call_var, run_var
from flask_agora.runs.transaction import Fenced, Transaction, change
from flask_agora.streams.writer import Writer
from flask_agora.values import events
from flask_agora.values.actors import Actor
from flask_agora.values.cost import Usage
from flask_agora.values.errors import RunFailure, ToolError
from flask_agora.values.memo import Memo
from flask_agora.values.records import Approval, Call, Run, Thread

if TYPE_CHECKING:
    from flask_agora.runtime import Runtime


@dataclass(slots=True)
class Attempt:
    """A model call in flight: all that is kept of it if it is stopped."""

    model: str | None
    """``None`` for a step that a feature makes in the model's place."""
    message_id: str = field(default_factory=new_id)
    started_at: float = field(default_factory=lambda: time.time())
    usage: Usage | None = None
    text: list[str] = field(default_factory=list)
    call_ids: list[str] = field(default_factory=list)
    streamed: bool = False


class ActiveRun:
    """What ``current_run`` is."""

    def __init__(self, runtime: Runtime, record: Run, thread: Thread) -> None:
        self.runtime, self.record, self.thread = runtime, record, thread
        self.epoch = record.epoch
        """The one under which it was claimed."""
        self.calls: list[Call] = []
        """Those of the open step."""
        self.attempt: Attempt | None = None
        self.stopped = False
        self.bell = Wakeup()
        self.scratch: Json = {}
        """For features, in this process only. What must last goes in ``record.state``."""

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def thread_id(self) -> str:
        return self.record.thread_id

    @property
    def status(self) -> str:
        return self.record.status

    @property
    def page_context(self) -> Any:
        """What the client said of its page. It is the client's word, so never authorize by it."""
        return self.record.input.get("page_context")

    @property
    def model_calls(self) -> int:
        """Its steps so far, less those that a feature took in the model's place."""
        return int(self.record.step - self.record.state.get("given_steps", 0))

    @property
    def on_last_step(self) -> bool:
        """Whether the next model call, or the one in flight, is the last that the turn may make."""
        return self.model_calls + 1 >= (self.agent.max_steps or self.runtime.settings.max_steps)

    @cached_property
    def actor(self) -> Actor:
        with host_context(self.runtime.app, self.record.input["origin"]):
            actor = self.runtime.identities.reload(self.record.input, **self.record.scope)
        if actor is None:
            raise RunFailure("requester_gone", "The requester no longer has access.")
        return actor

    @cached_property
    def agent(self) -> Agent:
        agent = self.runtime.declarations.agents.get(self.record.agent)
        if agent is None:
            raise RunFailure("agent_gone", f"The agent {self.record.agent!r} no longer exists.")
        return agent

    @cached_property
    def persona(self) -> Persona | None:
        persona = self.agent.persona(self.record.persona)
        if self.record.persona and persona is None:
            raise RunFailure("persona_gone", f"There is no persona {self.record.persona!r} now.")
        return persona

    @cached_property
    def provider(self) -> Provider:
        return self.runtime.provider(self.record.model or self.agent.model)

    @cached_property
    def messages(self) -> list[Message]:
        """The stored messages that no summary stands for. `add_message` keeps it current."""
        return self.runtime.transcripts.read(self.thread)

    @property
    def memo(self) -> Memo:
        return self.runtime.transcripts.memo(self.thread_id)

    @cached_property
    def writer(self) -> Writer:
        writer = self.runtime.writer(self.record)
        writer.last_seq = 0 if self.record.awaited else self.thread.last_seq
        return writer

    def emit(self, name: str, value: Any) -> None:
        """Send a ``CUSTOM`` event of the host's to whoever is reading. It is not stored."""
        if name.startswith(events.PREFIX):
            raise ValueError(f"{name!r}: names that start with {events.PREFIX!r} are reserved.")
        self.publish({"type": "CUSTOM", "name": name, "value": value})

    def publish(self, custom: events.Event) -> None:
        value = self.runtime.hooks.pipe("event", self, custom["value"])
        self.writer.emit(custom | {"value": value}, thread_only=self.record.ended)

    @contextmanager
    def host(self, call: ActiveCall | None = None) -> Iterator[None]:
        """The context for the host's code. Leave it before waiting: it may hold a connection."""
        actor, stored = self.actor, self.record.input
        tokens: list[Any] = [actor_var.set(actor), run_var.set(self)]
        if call:
            tokens.append(call_var.set(call))
        user_id = None if actor.anonymous else stored["identity"][0]
        try:
            with host_context(self.runtime.app, stored["origin"], user_id), self._refusals():
                yield
        finally:
            for token in tokens:
                token.var.reset(token)

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        """Turn an abort or a declared error into a `ToolError`, while its handler has a context."""
        try:
            yield
        except Exception as error:
            refusal = self.runtime.declarations.refusal_for(error)
            if refusal is None or refusal is error:
                raise
            raise refusal from error

    @contextmanager
    def commit(self) -> Iterator[Transaction]:
        """A transaction that holds only if this is still the run's holder."""
        run = self.record
        with change(self.runtime, run.root_thread_id, redoable=True) as tx:
            if self.stopped:
                raise Fenced
            self.thread = tx.thread(run.thread_id)
            run.lease_until = tx.now + self.runtime.settings.lease_seconds
            tx.save(tx.track(run, self.writer))
            yield tx

    def add_message(self, tx: Transaction, message: Message) -> None:
        message.run_id = self.id
        tx.add_message(self.thread, message)
        if "messages" in self.__dict__:
            self.messages.append(message)
        self.record.recoveries = 0
        if self.runtime.hooks["persisted"]:
            tx.after(self.runtime.hooks.observe, "persisted", self, message)

    def abandon(self) -> None:
        """Silence this holder. Its thread finds out at its next chunk or commit."""
        self.stopped = True
        self.writer.close()
        self.bell.ring()


@dataclass(slots=True)
class ActiveCall:
    """What ``current_call`` is."""

    run: ActiveRun
    record: Call
    tool: Tool
    arguments: Json
    """As JSON, validated. A ``before_tool`` hook may change them."""
    values: Json = field(default_factory=dict)
    given: Any = None
    """The arguments before validation."""
    asked: bool = False
    asked_of: Approver | None = None

    @property
    def id(self) -> str:
        return self.record.call_id

    @property
    def name(self) -> str:
        return self.tool.name

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, in any process."""
        return self.record.id

    @property
    def metadata(self) -> Json:
        """Stored with the result, and sent to the client but not to the model."""
        metadata: Json = self.record.state.setdefault("metadata", {})
        return metadata

    def ask(self, approver: Approver | None = None) -> None:
        """In a ``before_tool`` hook: make this call wait for approval, even if it is a read."""
        self.asked, self.asked_of = True, approver or self.asked_of

    def validate(self, shown: Json | None = None) -> None:
        """Make fresh values from `given`; with ``shown``, the values that were once shown so."""
        with self.validating():
            self.values, self.arguments = arguments.validate(self.tool.arguments, self.given, shown)

    def amend(self, before: Json, after: Json) -> Json:
        """Transaction `given` as its shown form was changed. Return the form to `validate` with.

        A default that is drawn anew each time, such as an id, keeps the value that was shown.
        """
        given = amending.amend(self.given, self.values, before, after)
        if amending.has_mask(given) and not amending.has_mask(self.given):
            raise ToolError("That change needs the secret beside it to be given as well.")
        with self.validating():
            again, edited = (
                arguments.validate(self.tool.arguments, g) for g in (self.given, given)
            )
        self.given = given
        return dict(amending.keep_drawn(edited.shown, after, before, again.shown))

    def restore(self, approval: Approval) -> None:
        """Make the values that an approval stands for."""
        given = approval.arguments if approval.given is None else approval.given
        self.given = self.run.runtime.hooks.pipe(
            "arguments", self.run, self.record, self.tool, given
        )
        self.validate(approval.arguments)
        if self.arguments != approval.arguments:
            raise ToolError("The approved arguments no longer mean what they did.")

    def validating(self) -> AbstractContextManager[None]:
        """A host's validators get the same context in every process."""
        return self.reading("A validator") if self.tool.validates_with_host_code else nullcontext()

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """The context for host code that runs before any approval, and so may change nothing."""
        guard = writes.Guard(
            f"{what} of {self.name} tried to commit changes, which were rolled back. It runs "
            "before any approval, so move them into the action. Only a read with commits=True "
            "may commit unapproved."
        )
        with self.run.host(self):
            try:
                with guard.watching():
                    yield
            finally:
                # Some hosts commit at teardown.
                writes.roll_back(self.run.runtime.app)


def as_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a host's hook, whose first argument is a run or a call, in the host's context."""

    @functools.wraps(function)
    def wrapper(subject: ActiveRun | ActiveCall, *arguments: Any) -> Any:
        with subject.run.host(subject) if isinstance(subject, ActiveCall) else subject.host():
            return function(subject, *arguments)

    return wrapper
