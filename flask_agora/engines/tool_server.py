"""The app's tools as an engine sees them over MCP.

Nothing runs here. A call has passed the gate and run before the engine may ask for its result,
so a request that is repeated, or made with a leaked token, cannot make anything happen.
"""

import hashlib
import secrets

from flask_agora.features.mcp.server import Server
from flask_agora.governance import gate
from flask_agora.messages import Json, Message, Part
from flask_agora.runs.active import ActiveRun
from flask_agora.runtime import Runtime
from flask_agora.store import rows
from flask_agora.values.errors import Refusal

ENGINES_OWN = "engines_own"
"""In a tool's ``extras``: it stands in for one that the engine has already."""
_DIGEST = "engine_token"


def grant(run: ActiveRun) -> str:
    """A token that is good until the run ends or is granted another."""
    token = f"{run.id}.{secrets.token_urlsafe(32)}"
    with run.commit():
        run.record.state[_DIGEST] = _digest(token)
        # An engine lists the tools once a turn, so it needs read_result before a result is cut.
        run.thread.state["paged"] = True
    return token


def server_for(runtime: Runtime, token: str) -> Server:
    run_id = token.partition(".")[0]
    with runtime.store.read() as connection:
        record = rows.runs.get(connection, run_id) if run_id.isalnum() else None
        thread = record and rows.threads.get(connection, record.thread_id)
    expected = record.state.get(_DIGEST, "") if record and not record.ended else ""
    if not (record and thread and secrets.compare_digest(expected, _digest(token))):
        raise Refusal(401, "invalid_token", "This token belongs to no run in progress.")
    run = ActiveRun(runtime, record, thread)
    return Server(lambda: _listed(run), lambda name, _: _result(run, name))


def last_call(messages: list[Message]) -> tuple[Part, Part] | None:
    """The call that the latest step made, and its result."""
    said = [message for message in messages if message.role != "note"][-2:]
    if [message.role for message in said] != ["assistant", "tool"]:
        return None
    return said[0].calls[0], said[1].parts[0]


def _listed(run: ActiveRun) -> list[Json]:
    return [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.arguments.schema}
        for tool in gate.offered(run).values()
        if ENGINES_OWN not in tool.extras
    ]


def _result(run: ActiveRun, name: str) -> Json:
    text, failed = "Not run: the app has not been asked about this call.", True
    match last_call(run.messages):
        case (call, result) if call["name"] == name:
            text, failed = result["text"], result["error"]
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
