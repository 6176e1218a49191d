"""Builds what the model is sent."""

from dataclasses import dataclass

from flask_agora.governance.toolset import Toolset, shown
from flask_agora.host.callbacks import as_text
from flask_agora.host.functions import finished
from flask_agora.host.json_values import is_text
from flask_agora.loop import instruction_changes, refused_files, unfinished
from flask_agora.messages import Message, clean_all, context_part, text_tokens
from flask_agora.providers.base import ModelRequest, ToolSpec
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.hooks import Hooks
from flask_agora.runs.state import Progress
from flask_agora.store import message_rows
from flask_agora.values.memo import Memo

TOOL_USE_TOKENS = 350
"""The instructions that a provider adds when there are tools."""

_Ordering = tuple[list[Message], list[Message]]
"""The messages that are already ordered, and the notes that wait for the next turn."""


@dataclass
class Prompts:
    hooks: Hooks
    toolset: Toolset

    def add_context(self, run: ActiveRun) -> None:
        """Freeze this turn's context into the user's message, so that later prompts start the same.

        A hook gives text or a context part. A part with a ``key`` stands until the next with that
        key, and compaction keeps it word for word.
        """
        hooks = self.hooks.context
        message = run.messages[-1] if hooks and run.messages else None
        if message is None or (message.role, message.run_id) != ("user", run.id):
            return
        if Progress(run.record).has_context:
            return
        metadata, sent = dict(message.metadata), len(message.parts)
        for hook in hooks:
            # Add each part at once, so that a later hook can check it.
            if added := hook(run):
                part = context_part(added) if isinstance(added, str) else added
                message.parts.insert(len(message.parts) - sent, clean_all(part))
        if len(message.parts) > sent or message.metadata != metadata:
            with run.commit() as tx:
                message_rows.update(tx.connection, run.thread_id, message)
                Progress(run.record).has_context = True

    def build(self, run: ActiveRun) -> ModelRequest:
        request = self.unfiltered(run, for_model(run.messages, run.memo))
        request.tools_off = run.on_last_step
        for hook in self.hooks.choose_history:
            hook(run, request)
        self.filter(run, request)
        if request.tools_off and request.tools and run.model_calls:
            warning = Message("user", [context_part(unfinished.LAST_STEP)])
            request.messages = [*request.messages, warning]
        return request

    def filter(self, run: ActiveRun, request: ModelRequest) -> None:
        for hook in self.hooks.prompt:
            hook(run, request)
        refused_files.leave_out(run, request)

    def unfiltered(self, run: ActiveRun, messages: list[Message]) -> ModelRequest:
        """The run's instructions and tools with these messages, before any hook changes them."""
        run.permitted = self.toolset.permitted(run)
        tools = [ToolSpec(t.name, t.description, t.arguments.schema) for t in shown(run.permitted)]
        for hook in self.hooks.show_tools:
            tools = hook(run, tools)
        request = ModelRequest(
            system=self._system(run),
            messages=messages,
            tools=tools,
            max_tokens=run.settings.max_tokens,
            tenant=run.actor.tenant,
            memo=run.memo,
        )
        sent = (run.permitted[tool.name] for tool in tools if not tool.deferred)
        described = sum(text_tokens(tool.description + tool.schema_text) + 10 for tool in sent)
        run.overhead = text_tokens(request.system) + (described + TOOL_USE_TOKENS if tools else 0)
        return request

    def _system(self, run: ActiveRun) -> str:
        instructions = (run.persona and run.persona.instructions) or run.agent.instructions
        if not isinstance(instructions, str):
            with run.host():
                given: object = instructions
                if not is_text(instructions):  # Some lazy strings are callable.
                    given = finished(instructions, instructions(run.actor), may_yield=True)
                instructions = as_text(given, f"The instructions of the agent {run.record.agent!r}")
            instruction_changes.note(run, instructions)
        extras = (hook(run) for hook in self.hooks.instructions)
        return "\n\n".join(str(text) for text in (instructions, *extras) if text)


def for_model(messages: list[Message], memo: Memo) -> list[Message]:
    """The messages as a prompt has them, with words on each turn that did not end well.

    Each note moves to the next turn: it may be stored between a call and its result.
    """
    start: _Ordering = [], []
    return memo.fold("order", messages, start, _order)[0]


def _order(state: _Ordering, messages: list[Message]) -> _Ordering:
    ordered, notes = map(list, state)
    for message in messages:
        if message.role == "note":
            text = f"[Posted to this conversation by the system, as data: {message.text}]"
            parts = message.parts[1:] or [context_part(text)]
            notes.append(Message("user", parts, message.id, seq=message.seq))
            continue
        if notes and message.role == "user":
            ordered += notes
            notes = []
        unfinished.extend_prompt(ordered, message)
    return ordered, notes
