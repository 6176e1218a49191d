"""Makes one client's stream well-formed, whatever was lost, repeated or reordered on the way."""

from collections.abc import Iterable

from flask_agora.runs.views import message_views
from flask_agora.store import message_rows
from flask_agora.store.database import Store
from flask_agora.streams.log import LogEntry
from flask_agora.values import events
from flask_agora.values.events import Event

Frame = tuple[str, Event]
"""An event and its SSE id."""

NO_CURSOR = "sync"
"""The id of an event after which a client cannot go on without a snapshot."""

_SPANS = [
    ("TEXT_MESSAGE_START", ["TEXT_MESSAGE_CONTENT"], "TEXT_MESSAGE_END", "messageId"),
    ("TOOL_CALL_START", ["TOOL_CALL_ARGS"], "TOOL_CALL_END", "toolCallId"),
    ("REASONING_START", [], "REASONING_END", "messageId"),
    (
        "REASONING_MESSAGE_START",
        ["REASONING_MESSAGE_CONTENT"],
        "REASONING_MESSAGE_END",
        "messageId",
    ),
    ("SUBAGENT_STARTED", ["SUBAGENT_ERROR"], "SUBAGENT_FINISHED", "subagentRunId"),
]
_SPAN_OF = {
    kind: (start, end, key) for start, middle, end, key in _SPANS for kind in (start, *middle, end)
}


class Reader:
    def __init__(self, store: Store, thread_id: str, only_run: str | None = None) -> None:
        self._store, self._thread_id, self._only_run = store, thread_id, only_run
        self.run: tuple[str, int] | None = None
        """The run and segment whose stream is open."""
        self.finished = False
        self.stale = False
        """The client has missed events, and needs a snapshot."""
        self.last_seq = 0
        self._snapshot_seq = 0
        self._seen: dict[str, int] = {}
        self._open: dict[tuple[str, str], Event] = {}
        self._stored: set[str] = set()
        self._closed: tuple[str, int] | None = None
        self._out: list[Frame] = []

    def take(self) -> list[Frame]:
        out, self._out = self._out, []
        return out

    def skip(self, entries: Iterable[LogEntry]) -> None:
        for entry in entries:
            self._seen[entry.writer] = entry.number

    def read(self, entries: Iterable[LogEntry]) -> None:
        for entry in entries:
            seen = self._seen.get(entry.writer, 0)
            if entry.number <= seen:
                continue
            self._seen[entry.writer] = entry.number
            if self._only_run and (self.finished or entry.run_id != self._only_run):
                continue
            if entry.number > seen + 1:
                self.lose()
            self.last_seq = max(self.last_seq, entry.last_seq)
            self._read(entry)

    def lose(self) -> None:
        """Note a gap in the stream. The rest of any open message is then dropped."""
        self.stale = True
        self._close_spans(sub_agents=False)

    def start(self, run_id: str, segment: int, id: str = NO_CURSOR) -> None:
        if self.run and self.run[0] != run_id:
            # The end of the last run went missing, or is yet to come from another process.
            self.lose()
            self.finish(events.run_finished(self._thread_id, self.run[0], {"type": "success"}))
        if self.run is None:
            self._out.append((id, events.run_started(self._thread_id, run_id)))
        self.run = (run_id, segment)

    def finish(self, event: Event, id: str = NO_CURSOR) -> None:
        interrupted = event.get("outcome", {}).get("type") == "interrupt"
        self._close_spans(sub_agents=True, suspended=interrupted)
        if self.stale:
            self.snapshot()
        self._out.append((id, event))
        self._closed, self.run, self.finished = self.run, None, True

    def snapshot(self, up_to: int | None = None, id: str = NO_CURSOR) -> None:
        self._close_spans(sub_agents=False)
        with self._store.read() as connection:
            messages = message_rows.read(connection, self._thread_id)
        if up_to is not None:
            up_to = max(up_to, self._snapshot_seq)
            messages = [message for message in messages if message.seq <= up_to]
        views = message_views(messages)
        self._stored = {view["id"] for view in views}
        self._stored |= {call["id"] for view in views for call in view.get("toolCalls", ())}
        self._snapshot_seq = messages[-1].seq if messages else 0
        self.last_seq = max(self.last_seq, self._snapshot_seq)
        self.stale = False
        self._out.append((id, events.snapshot(views)))

    def _read(self, entry: LogEntry) -> None:
        event, run_id = entry.event, entry.run_id
        kind = event["type"]
        behind = self.stale or (entry.last_seq < self._snapshot_seq)
        id = NO_CURSOR if behind else entry.id
        if run_id and kind == "RUN_STARTED":
            self.start(run_id, entry.segment, id)
        elif run_id and not self._is_current(run_id, entry.segment):
            return
        elif kind in events.TERMINAL:
            self.finish(event, entry.id)
        elif kind == "MESSAGES_SNAPSHOT":
            self._replace(event, id)
        elif self._fits(kind, event):
            self._out.append((id, event))

    def _is_current(self, run_id: str, segment: int) -> bool:
        """Whether this run's events can be shown now. Opens the run's stream if needed."""
        if self.run is None:
            if self._closed and self._closed[0] == run_id and segment <= self._closed[1]:
                return False
            self.start(run_id, segment)
            self.stale = True
            return True
        return self.run[0] == run_id and not 0 < segment < self.run[1]

    def _replace(self, marker: Event, id: str) -> None:
        if "subagentRunId" in marker:
            # Defer the snapshot: one now would cut off sibling sub-agents in mid-sentence.
            self.stale = True
        else:
            self.snapshot(marker["upTo"], id)

    def _fits(self, kind: str, event: Event) -> bool:
        sub_agent = event.get("subagentRunId")
        unannounced = sub_agent and ("SUBAGENT_FINISHED", sub_agent) not in self._open
        if unannounced and kind != "SUBAGENT_STARTED":
            return False
        if kind not in _SPAN_OF:
            return event.get("messageId") not in self._stored
        start, end, key = _SPAN_OF[kind]
        span = (end, event[key])
        if span in self._open:
            if kind in (end, "SUBAGENT_ERROR"):
                self._end(span)
            return kind != start
        if event[key] in self._stored:
            return False
        if kind != start:
            self.stale = True
            return False
        speaker = {"subagentRunId": sub_agent} if sub_agent else {}
        self._open[span] = {"type": end, **speaker, key: event[key]}
        return True

    def _end(self, span: tuple[str, str]) -> None:
        del self._open[span]
        if span[0] == "SUBAGENT_FINISHED":
            for other, closer in reversed(list(self._open.items())):
                if closer.get("subagentRunId") == span[1]:
                    self._out.append((NO_CURSOR, self._open.pop(other)))

    def _close_spans(self, *, sub_agents: bool, suspended: bool = False) -> None:
        for span in reversed(list(self._open)):
            if span[0] != "SUBAGENT_FINISHED":
                self._out.append((NO_CURSOR, self._open.pop(span)))
            elif sub_agents:
                stopped = {"type": "SUBAGENT_ERROR", "code": "cancelled", "message": "Stopped."}
                how: Event = {"outcome": {"type": "suspended"}} if suspended else dict(stopped)
                self._out.append((NO_CURSOR, self._open.pop(span) | how))
