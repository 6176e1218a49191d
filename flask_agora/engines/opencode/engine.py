"""The engine: keeps a session for each thread, and starts turns in it.

Only a session whose last turn ended well is used again. After a stop, a crash, a fork or a
regenerate, a new one is told the conversation from the store, which alone knows what really ran.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from flask_agora.budgets.ledger import Ledger
from flask_agora.engines import Spend, tool_access
from flask_agora.engines.opencode.client import Action, OpenCodeClient
from flask_agora.engines.opencode.own_tools import OWN_TOOLS, stand_in
from flask_agora.engines.opencode.prompts import prompt_parts
from flask_agora.engines.opencode.state import SessionState, TurnState
from flask_agora.engines.opencode.steps import MCP_SERVER, StepReader, check_steps_left
from flask_agora.engines.opencode.turn import follow_turn
from flask_agora.host.tools import Tool
from flask_agora.messages import Json, Message, new_id, text_part
from flask_agora.providers import OpenAIProvider
from flask_agora.providers.base import Chunk, ModelRequest, Reply
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Transaction
from flask_agora.runtime import Runtime, get_runtime
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values.errors import ConfigurationError, RunFailure
from flask_agora.values.records import Run

_LOST = ("engine_lost", "engine_interrupted")
_NAMING = f"The names of this app's tools begin with {MCP_SERVER}_ here."


class OpenCode:
    """An OpenCode server, for ``AGORA_ENGINE``.

    Args:
        url: Where it listens.
        password: Its ``OPENCODE_SERVER_PASSWORD``.
        app_url: Where it reaches this app, without ``AGORA_URL_PREFIX``.
        directory: A folder that it and the app see at the same path.
        tools: Those of its own tools that it may ask to use. They have no sandbox.
    """

    def __init__(
        self,
        url: str,
        *,
        password: str,
        app_url: str,
        directory: str | os.PathLike[str],
        tools: Sequence[str] = (),
    ) -> None:
        if not all(each.startswith(("http://", "https://")) for each in (url, app_url)):
            raise ConfigurationError("OpenCode's url and app_url must start with http(s)://.")
        if not password:
            raise ConfigurationError(
                "OpenCode needs a password: without one, whoever can reach it can approve calls."
            )
        if not set(tools) <= OWN_TOOLS.keys():
            raise ConfigurationError(
                f"OpenCode's tools must be a list from {list(OWN_TOOLS)}. "
                "For commands, turn on AGORA_WORKSPACE."
            )
        self._url, self._password, self._app_url = url, password, app_url.rstrip("/")
        self._directory = Path(directory).resolve()
        self._stand_ins = [stand_in(n, self._connect) for each in tools for n in OWN_TOOLS[each]]
        # Repeated calls are bounded by the limit on steps.
        self._permissions: dict[str, Action] = {"*": "deny", "doom_loop": "allow"}
        self._permissions |= dict.fromkeys((f"{MCP_SERVER}_*", *tools), "ask")

    def check(self, runtime: Runtime) -> None:
        settings, declared = runtime.settings, runtime.declarations
        models = [settings.model, *(each.model for each in settings.models)]
        models += [agent.model for agent in declared.agents.values()]
        if not all(isinstance(model, str | None) for model in models):
            raise ConfigurationError(
                "OpenCode cannot use a provider object. Give a model's id, or set the provider "
                "up in opencode.json and name no model here."
            )
        if self._stand_ins and any(hook.name == "after_tool" for hook in declared.hooks):
            raise ConfigurationError(
                "OpenCode cannot honour an after_tool hook for its own tools, whose results go "
                "straight to the model. Remove the hook, or its tools."
            )

    def tools(self, run: ActiveRun) -> list[Tool]:
        return self._stand_ins

    def step(self, run: ActiveRun, request: ModelRequest) -> Iterator[Chunk | Spend]:
        with closing(self._connect(run.thread_id)) as client:
            turn = TurnState(run.record).turn
            if turn is None:
                self._plan(run, client, _session_to_reuse(run, request))
            elif turn["done"]:
                # A feature has answered the last reply, as typed output does with a wrong one.
                self._plan(run, client, {"session": turn["session"], "follow_up": True})
            try:
                yield from self._follow(run, client, request)
            except RunFailure as failure:
                if failure.code not in _LOST:
                    raise
                yield from _unreported(run.record, "lost")
                self._plan(run, client, None)
                yield from self._follow(run, client, request)

    def end(self, tx: Transaction, run: Run) -> None:
        turn = TurnState(run).turn
        if turn is None:
            return
        runtime = get_runtime(tx.app)
        for spend in _unreported(run, "ok" if run.status == "completed" else run.status):
            runtime.parts.get(Ledger).charge(tx, run, spend)
        state = SessionState(tx.thread(run.thread_id))
        if run.status == "completed" and turn["done"]:
            state.reusable = {"session": turn["session"], "after": turn["sent"], "run": run.id}
        else:
            state.reusable = None
            # If this is lost, the thread's next turn does it. Until then the session can only ask.
            tx.after(
                runtime.tasks.spawn, self._abandon, runtime.store, run.thread_id, turn["session"]
            )

    def erase(self, thread_id: str) -> None:
        folder = self._directory / thread_id
        if not folder.exists():
            return
        with closing(self._connect(thread_id)) as client:
            client.delete_sessions()
            client.unload()
        shutil.rmtree(folder)

    def _connect(self, thread_id: str) -> OpenCodeClient:
        # OpenCode keeps MCP servers by directory, so threads that shared one would share a token.
        folder = self._directory / thread_id
        return OpenCodeClient(self._url, directory=str(folder), password=self._password)

    def _abandon(self, store: Store, thread_id: str, session: str) -> None:
        with closing(self._connect(thread_id)) as client:
            client.delete_session(session)
            with store.read() as connection:
                thread = rows.threads.get(connection, thread_id)
            if thread is None or thread.active_run_id is None:
                client.unload()

    def _plan(self, run: ActiveRun, client: OpenCodeClient, known: Json | None) -> None:
        """Commit the ids of the next prompt, so that no process can send it a second time."""
        check_steps_left(run, made=len(TurnState(run.record).steps))
        (self._directory / run.thread_id).mkdir(parents=True, exist_ok=True)
        if known is None:
            client.delete_sessions()
            known = {"session": client.create_session(run.thread_id, self._permissions)}
        with run.commit():
            TurnState(run.record).turn = known | {
                "message": f"msg_{new_id()}",
                "model": _model_of(run),
                "sent": max((m.seq for m in run.messages if m.role == "user"), default=0),
                "texts": [],
                "done": False,
            }

    def _follow(
        self, run: ActiveRun, client: OpenCodeClient, request: ModelRequest
    ) -> Iterator[Chunk | Spend]:
        turn = TurnState(run.record).turn
        start = partial(self._start, run, client, request)
        with closing(follow_turn(client, turn["session"], turn["message"], start)) as updates:
            reply: Reply = yield from StepReader(run, client).read(updates)
        if reply.stop != "calls":
            client.unload_and_wait()
            turn["done"] = True
        yield reply

    def _start(self, run: ActiveRun, client: OpenCodeClient, request: ModelRequest) -> None:
        turn = TurnState(run.record).turn
        url = f"{self._app_url}{run.settings.url_prefix}/engine/mcp"
        token = tool_access.grant(run)
        client.add_mcp_server(MCP_SERVER, url, {"Authorization": f"Bearer {token}"})
        with run.commit():
            turn["unreported"] = True
        client.prompt(
            turn["session"],
            turn["message"],
            prompt_parts(_unseen(request.messages, turn)),
            system=f"{request.system}\n\n{_NAMING}",
            model=turn["model"],
        )


def _session_to_reuse(run: ActiveRun, request: ModelRequest) -> Json | None:
    known: Json | None = SessionState(run.thread).reusable
    # With nothing new to say, this is a regenerate, and the session holds the dropped answer.
    return known if known and _unseen(request.messages, known) else None


def _unseen(messages: list[Message], known: Json) -> list[Message]:
    if known.get("follow_up"):
        return [Message("user", [text_part(part["text"]) for part in messages[-1].parts])]
    if "after" not in known:
        return messages
    return [m for m in messages if m.seq > known["after"] and m.run_id != known["run"]]


def _model_of(run: ActiveRun) -> str | None:
    if not (run.record.model or run.agent.model or run.settings.model):
        return None
    maker = "openai" if isinstance(run.provider, OpenAIProvider) else "anthropic"
    return f"{maker}/{run.provider.model}"


def _unreported(run: Run, outcome: str) -> Iterator[Spend]:
    """OpenCode reports a model call only once its tools have run, so one cut short is unknown."""
    turn = TurnState(run).turn
    if turn.pop("unreported", False):
        TurnState(run).steps = [*TurnState(run).steps, turn["message"]]
        yield Spend((turn["model"] or "opencode").rpartition("/")[2], None, outcome)
