"""Runs that make one given call and ask no model, so that it passes the gate like any other."""

from flask_agora.governance import gate
from flask_agora.host.contexts import request_origin
from flask_agora.host.identity import Identity
from flask_agora.host.tools import Tool
from flask_agora.host.writes import release_connection
from flask_agora.loop import sending
from flask_agora.messages import Json, call_part, new_id
from flask_agora.providers.base import Reply
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Transaction
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.values.actors import Actor
from flask_agora.values.cost import Usage
from flask_agora.values.errors import Refusal
from flask_agora.values.records import Call, Run, Thread


class DirectCalls:
    priority = 100
    """Ahead of any other feature that would take the first step."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def offered(
        self, actor: Actor, identity: Identity | None, agent_name: str | None
    ) -> dict[str, Tool]:
        """The host's own tools that this actor may call. Those of features need a conversation."""
        runtime = self._runtime
        agent = sending.choose_agent(runtime, actor, agent_name)
        thread = Thread(**actor.scope)
        record = Run(
            **actor.scope,
            thread_id=thread.id,
            root_thread_id=thread.id,
            agent=agent.name,
            persona=sending.choose_persona(agent, None),
            input={
                "direct_call": None,
                "origin": request_origin(runtime.app),
                **runtime.identities.remember(actor, identity),
            },
        )
        run = ActiveRun(runtime, record, thread)
        run.actor = actor
        declared = runtime.declarations.tools
        return {name: tool for name, tool in gate.offered(run).items() if name in declared}

    def call(
        self, actor: Actor, identity: Identity | None, agent: str | None, name: str, arguments: Json
    ) -> Call:
        """Return the call with its result. Nobody is there to wait, so an action is proposed."""
        runtime = self._runtime
        submission = sending.Submission(
            actor=actor,
            identity=identity,
            agent=agent,
            text=f"Call {name} over MCP",
            hidden=True,
            calls_model=False,
            input={
                "direct_call": {"name": name, "arguments": arguments},
                "approval_mode": "independent",
            },
        )
        release_connection(runtime.app)
        sent = sending.send(runtime, submission)
        release_connection(runtime.app)
        view = sending.outcome(runtime, sent)
        with runtime.store.read() as connection:
            calls = rows.calls.where(connection, rows.calls.c.run_id == sent.run.id)
        if not (calls and calls[0].closed):
            message = view.get("message") or "The call was stopped before it ran."
            raise Refusal(502, view.get("code", "cancelled"), message)
        return calls[0]

    def run_start(self, run: ActiveRun) -> None:
        if "direct_call" in run.record.input:
            run.record.state["has_context"] = True  # No model would read any.

    def transition(self, tx: Transaction, run: Run) -> None:
        """Drop the arguments as they were sent. The call has them as guardrails left them."""
        if run.ended and run.input.get("direct_call"):
            kept = run.input | {"direct_call": None}
            tx.connection.execute(rows.runs.update_by_id, {"key": run.id, "input": kept})

    def step(self, run: ActiveRun) -> Reply | None:
        if "direct_call" not in run.record.input:
            return None
        run.record.state["finished"] = True
        call = call_part(f"call_{new_id()}", **run.record.input["direct_call"])
        return Reply([call], "calls", Usage())
