"""Calls a tool's function in the host's context, and turns what happens into a result."""

import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json
from werkzeug.exceptions import HTTPException

from flask_agora import signals
from flask_agora.errors import OutcomeUnknown, ToolError
from flask_agora.host import host_session
from flask_agora.messages import clean, encode
from flask_agora.runs.active import ActiveCall
from flask_agora.store.database import UNAVAILABLE, is_transient

log = logging.getLogger(__name__)

STORED_BYTES = 7 * 1024 * 1024
"""Of one result. Escaped, it still fits the 16 MB that MySQL takes in a statement."""


@dataclass(slots=True)
class Outcome:
    status: str
    text: str
    """For the model."""
    value: Any = None
    """The same, as JSON, if the tool returned something other than text."""


def timeout_of(call: ActiveCall) -> float:
    return call.tool.timeout or call.run.runtime.settings.tool_timeout


def invoke(call: ActiveCall) -> Outcome:
    """Never raises."""
    retry = call.run.runtime.settings.tool_retry
    attempts = retry.attempts if retry and call.tool.repeatable else 1
    attempt, app = 1, call.run.runtime.app
    signals.notify(signals.call_started, app, call=call.record)
    while True:
        try:
            return reviewed(call, _call(call))
        except Exception as error:
            if not (retry and attempt < attempts and _retryable(retry.classify, error)):
                return reviewed(call, _failure(call, error))
            failed = {"call": call.record, "attempt": attempt, "error": error}
        signals.notify(signals.call_retried, app, **failed)
        time.sleep(retry.backoff * attempt)
        attempt += 1


def _retryable(classify: Any, error: Exception) -> bool:
    try:
        return bool((classify or is_transient)(error))
    except Exception:
        log.exception("The classifier of AGORA_TOOL_RETRY failed.")
        return False


def _call(call: ActiveCall) -> Outcome:
    around = call.run.runtime.hooks.first("call_context", call) or nullcontext()
    # Leaving the host's context rolls back whatever is not committed.
    with around, call.run.host(call):
        value = call.tool.function(**call.values)
        outcome = success(value)
        if call.tool.kind == "action" and (session := host_session(call.run.runtime.app)):
            _commit(session)
        call.run.runtime.hooks.observe("returned", call, value)
    return outcome


def _commit(session: Any) -> None:
    session.flush()
    try:
        session.commit()
    except UNAVAILABLE as error:
        if getattr(error, "connection_invalidated", False):
            raise OutcomeUnknown("The connection was lost during the commit.") from error
        raise


def success(value: Any) -> Outcome:
    if isinstance(value, str):
        return Outcome("succeeded", value)
    if value is None:
        return Outcome("succeeded", "Done.")
    try:
        text = encode(value).decode()
    except Exception:
        # The tool has done its work, which a result that is hard to encode must not hide.
        log.exception("A tool returned a %s that is not JSON.", type(value).__name__)
        return Outcome("succeeded", "Done, but the result could not be encoded.")
    value = from_json(text)
    return (
        Outcome("succeeded", value) if isinstance(value, str) else Outcome("succeeded", text, value)
    )


def _failure(call: ActiveCall, error: Exception) -> Outcome:
    if isinstance(error, OutcomeUnknown):
        return Outcome("unknown" if call.tool.kind == "action" else "failed", str(error))
    if isinstance(error, ToolError):
        return Outcome("failed", str(error))
    if isinstance(error, HTTPException) and 400 <= (error.code or 0) < 500:
        return Outcome("failed", f"{error.name}: {error.description}")
    log.error("The tool %s failed.", call.name, exc_info=error)
    return Outcome("failed", "The tool failed with an internal error.")


def reviewed(call: ActiveCall, outcome: Outcome) -> Outcome:
    """The outcome as it may be stored and shown: cleaned, bounded, and past ``after_tool``."""
    text = clean(outcome.text) or "(empty)"
    if len(text) * 4 > STORED_BYTES and len(raw := text.encode()) > STORED_BYTES:
        text = raw[:STORED_BYTES].decode(errors="ignore") + "\n[The rest was too long to keep.]"
    hooks = call.run.runtime.hooks
    try:
        for hook in () if call.tool.essential else hooks["after_tool"]:
            replacement = hook(call, text)
            text = text if replacement is None else clean(replacement)
    except ToolError as refusal:
        return _withheld(call, outcome, str(refusal))
    except Exception as error:
        hooks.report("after_tool", error)
        return _withheld(call, outcome, "a check on it failed.")
    return outcome if text == outcome.text else Outcome(outcome.status, text)


def _withheld(call: ActiveCall, outcome: Outcome, why: str) -> Outcome:
    """What would go to the client beside the result, such as a component, is withheld with it."""
    for key in call.metadata.keys() - {"approvalId"}:
        del call.metadata[key]
    return Outcome(outcome.status, f"The call {outcome.status}, but its result is withheld: {why}")
