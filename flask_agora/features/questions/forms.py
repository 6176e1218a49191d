"""Questions for the user. The run waits as it does for an approval, but an answer is never one."""

import functools
from collections.abc import Iterator
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, Field, ValidationError

from flask_agora.host.arguments import SignatureArguments, problems
from flask_agora.host.questions import Question, answers_model, check_ids
from flask_agora.host.tools import Tool
from flask_agora.loop import threads
from flask_agora.loop.invoke import Outcome, reviewed, success
from flask_agora.messages import Json, call_part, new_id
from flask_agora.providers.base import Reply
from flask_agora.runs import lifecycle, results
from flask_agora.runs.active import ActiveCall, ActiveRun
from flask_agora.runs.transaction import Transaction, change
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.values import events
from flask_agora.values.actors import Actor
from flask_agora.values.cost import Usage
from flask_agora.values.errors import Refusal, not_found
from flask_agora.values.records import Call
from flask_agora.values.shapes import FormView


def ask(
    tx: Transaction,
    call: ActiveCall,
    questions: Annotated[list[Question], AfterValidator(check_ids)],
    preamble: Annotated[str, Field(max_length=2000)] = "",
) -> None:
    """Show the user a form, and wait for the answers. Never use it to ask for an approval."""
    record = call.record
    record.status = "question"
    record.state["form"] = {
        "id": record.id,
        "runId": record.run_id,
        "threadId": tx.root.id,
        "toolCallId": record.call_id,
        "preamble": preamble,
        "questions": call.arguments["questions"],
    }
    record.state["interrupt"] = {
        "id": record.id,
        "reason": "input_required",
        "message": preamble or questions[0].prompt,
        "toolCallId": record.call_id,
        "responseSchema": answers_model(questions).model_json_schema(),
        "metadata": view(record),
    }
    tx.emit(call.run.record, events.custom("question", view(record)))


@functools.cache
def _tool(*, for_intake: bool = False) -> Tool:
    return Tool(
        function=ask,
        name="ask",
        kind="internal",
        given_arguments=SignatureArguments(ask, "ask", skip=2),
        implied=True,
        anonymous=True,
        essential=for_intake,
        shown=True,
    )


class Questions:
    tool_names = ("ask",)

    def __init__(self, runtime: Runtime) -> None:
        pass

    def tools(self, run: ActiveRun) -> Iterator[Tool]:
        if run.calls and run.calls[0].call_id == run.record.state.get("intake"):
            yield _tool(for_intake=True)
        elif run.agent.ask:
            yield _tool()

    def step(self, run: ActiveRun) -> Reply | None:
        intake, record = run.agent.intake, run.record
        if not intake or record.step or not run.messages or run.messages[-1].role != "user":
            return None
        if not intake.every_turn and record.agent in run.thread.state.get("intake_done", ()):
            return None
        record.state["intake"] = f"intake_{new_id()}"
        questions = [
            Question.model_validate(each).model_dump(mode="json", exclude_defaults=True)
            for each in intake.questions
        ]
        arguments = {"preamble": intake.preamble, "questions": questions}
        return Reply([call_part(record.state["intake"], "ask", arguments)], "calls", Usage())


def view(call: Call) -> FormView:
    status = "pending" if call.status == "question" else call.state.get("ending", "cancelled")
    form: FormView = call.state["form"]
    return {**form, "status": status}


def find(runtime: Runtime, actor: Actor, id: str) -> Call:
    with runtime.store.read() as connection:
        call = rows.calls.get_owned(connection, id, actor.scope)
    if call is None or "form" not in call.state:
        raise not_found("question")
    threads.owned_run(runtime, actor, call.run_id)
    return call


def pending(runtime: Runtime, thread_id: str) -> list[FormView]:
    """Those that are open in a user's thread, its sub-agents' included."""
    t, c = rows.threads.c, rows.calls.c
    active = sa.select(t.active_run_id).where((t.id == thread_id) | (t.root_id == thread_id))
    with runtime.store.read() as connection:
        calls = rows.calls.where(connection, c.run_id.in_(active), c.status == "question")
    return [view(call) for call in calls]


def answer(runtime: Runtime, actor: Actor, id: str, answers: Json | None) -> FormView:
    """``None`` skips the form. Only the requester may answer, and only once."""
    seen = find(runtime, actor, id)
    if seen.closed:
        raise _no_longer_open()
    outcome = _outcome(runtime, actor, seen, answers)
    with runtime.eagerly(), change(runtime, seen.state["form"]["threadId"]) as tx:
        call = rows.calls.get(tx.connection, id)
        if call is None or call.closed:
            raise _no_longer_open()
        del call.state["interrupt"]
        call.state["ending"] = "skipped" if answers is None else "answered"
        call.close("succeeded", outcome.text)
        results.save_call(tx, call)
        run = tx.run(call.run_id)
        if call.call_id == run.state.get("intake"):
            state = tx.thread(run.thread_id).state
            state["intake_done"] = sorted({*state.get("intake_done", ()), run.agent})
        tx.emit(None, events.custom("question", view(call)))
        lifecycle.wake(tx, run)
    return view(call)


def _outcome(runtime: Runtime, actor: Actor, call: Call, answers: Json | None) -> Outcome:
    questions = [Question.model_validate(each) for each in call.state["form"]["questions"]]
    if answers is None:
        defaults = {each.id: each.default for each in questions if each.default is not None}
        return success({"skipped": True, "answers": defaults})
    # A form sends an empty string for a field that was left alone.
    given = {key: value for key, value in answers.items() if value not in (None, "")}
    try:
        valid = answers_model(questions).model_validate(given)
    except ValidationError as error:
        fields = {str(problem["loc"][0]): problem["msg"] for problem in error.errors()[:50]}
        raise Refusal(422, "invalid_answer", problems(error), details={"fields": fields}) from None
    values = valid.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    # What the user typed is input like a message, and a result like any other.
    values = runtime.hooks.pipe("input", actor, call.state["form"]["threadId"], values)
    run, _ = runtime.activate_call(call)
    return reviewed(ActiveCall(run, call, _tool(), call.arguments), success({"answers": values}))


def _no_longer_open() -> Refusal:
    return Refusal(409, "not_pending", "This question is no longer open.")
