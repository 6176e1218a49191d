"""What an engine needs to call the app's tools: a token, and the result of its last call."""

import hashlib
import secrets

from flask_agora.messages import Message, Part
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.results import CutResults
from flask_agora.values.records import Run
from flask_agora.values.state import RunState, stored_as


class _Grant(RunState):
    digest: str = stored_as("engine_token", "")


def grant(run: ActiveRun) -> str:
    """A token that is good until the run ends or is granted another."""
    token = f"{run.id}.{secrets.token_urlsafe(32)}"
    with run.commit():
        _Grant(run.record).digest = _digest(token)
        # An engine lists the tools once a turn, so it needs read_result before a result is cut.
        CutResults(run.thread).exist = True
    return token


def is_valid(token: str, run: Run) -> bool:
    return not run.ended and secrets.compare_digest(_Grant(run).digest, _digest(token))


def last_call(messages: list[Message]) -> tuple[Part, Part] | None:
    """The call that the latest step made, and its result."""
    said = [message for message in messages if message.role != "note"][-2:]
    if [message.role for message in said] != ["assistant", "tool"]:
        return None
    return said[0].calls[0], said[1].parts[0]


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
