"""Follows a run or a thread, from any process, holding no connection while it waits."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa

from flask_agora.host.settings import Settings
from flask_agora.host.tasks import Shutdown
from flask_agora.runs.leases import Leases
from flask_agora.runs.reader import NO_CURSOR, Frame, Reader
from flask_agora.runs.views import closing_event
from flask_agora.store import rows
from flask_agora.store.database import UNAVAILABLE, Store
from flask_agora.streams.hub import Hub
from flask_agora.streams.log import LogEntry
from flask_agora.streams.rounds import Round, Rounds
from flask_agora.values import events
from flask_agora.values.events import Event
from flask_agora.values.records import Run

IN_TRANSIT_SECONDS = 0.5
"""How long to wait for an event that another process may not have written to the log yet."""
THREAD_SECONDS = 60
"""How long a thread's stream lasts. The client then reconnects, and is authorized again."""
IDLE_SECONDS = 600
"""How long it may last if it sends only heartbeats after that."""
_ROUNDS_A_HEARTBEAT = 5
"""With only one, all idle streams would wake at once, and hold up the turns that are running."""
_LEAVING_SECONDS = 0.015
"""Longer than a reconnection takes, even on a busy machine."""

_t = rows.threads.c
_LAST_SEQS = sa.select(_t.id, _t.last_seq).where(
    _t.id.in_(sa.bindparam("ids", expanding=True)), _t.deleted_at.is_(None)
)


class Follower:
    """Subscribes when it is made, so it must be closed, whether or not it is read."""

    def __init__(self, source: "Followers", thread_id: str, run_id: str | None) -> None:
        self._source, self._thread_id = source, thread_id
        self._subscription = source.hub.subscribe(thread_id)
        self._reader = Reader(source.store, thread_id, run_id)
        self._suspicious = False
        self._done = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return (event for batch in self.batches() for _, event in batch)

    def close(self) -> None:
        self._source.hub.unsubscribe(self._subscription)

    def batches(self) -> Iterator[list[Frame]]:
        """Yield the frames that are ready, in batches. An empty batch calls for a heartbeat."""
        with self:
            frames = self._reader.take()
            # Send the first byte at once, unless the first event is about to arrive.
            if frames or self._subscription.remote:
                yield frames
            while not (self._over() or self._source.shutdown.overdue):
                # Entries hidden from this reader, such as another run's, do not delay the deadline.
                due = self._next_check()
                while True:
                    left = due - time.monotonic()
                    entries = self._subscription.take(left) if left > 0 else []
                    self._step(entries)
                    if (frames := self._reader.take()) or not entries:
                        break
                yield frames

    def _next_check(self) -> float:
        heartbeat = self._source.settings.heartbeat_seconds
        return time.monotonic() + (IN_TRANSIT_SECONDS if self._suspicious else heartbeat)

    def _step(self, entries: list[LogEntry]) -> None:
        if self._subscription.overflowed:
            self._subscription.overflowed = False
            self._reader.lose()
        try:
            if entries:
                self._reader.read(entries)
            else:
                self._check_store()
        except UNAVAILABLE:
            self._reader.lose()

    def _over(self) -> bool:
        raise NotImplementedError

    def _check_store(self) -> None:
        raise NotImplementedError

    def _confirmed(self, suspicious: bool) -> bool:
        """True on the second suspicion in a row, which rules out an event still in transit."""
        confirmed = suspicious and self._suspicious
        self._suspicious = suspicious and not confirmed
        return confirmed

    def _close_from_store(self, run_id: str) -> bool:
        """End the run's stream if the store says that the run is over. Return whether it did."""
        with self._source.store.read() as connection:
            run = rows.runs.get(connection, run_id)
            if run is None:
                closing = events.run_error("not_found", "The run was deleted.")
            elif run.ended or run.status == "waiting":
                closing = closing_event(connection, run)
            else:
                return self._confirmed(False)
        if self._confirmed(True):
            self._reader.start(run_id, run.segment if run else 0)
            self._reader.lose()
            self._reader.finish(closing)
        return True

    def _history(self, expected: Callable[[LogEntry], bool] | None) -> list[LogEntry]:
        """The log so far. Waits briefly for an ``expected`` entry that is missing."""
        history = self._source.hub.catch_up(self._subscription)
        deadline = time.monotonic() + IN_TRANSIT_SECONDS
        while expected and not any(map(expected, history)) and time.monotonic() < deadline:
            history += self._subscription.take(deadline - time.monotonic())
        return list({entry.id: entry for entry in history}.values())


def _find(history: list[LogEntry], wanted: Callable[[LogEntry], bool]) -> int | None:
    """The index of the last entry that is wanted."""
    return next((i for i in reversed(range(len(history))) if wanted(history[i])), None)


def _starts(entry: LogEntry) -> bool:
    return bool(entry.event["type"] == "RUN_STARTED")


def _has_ended(run_id: str | None, entries: list[LogEntry]) -> bool:
    """Another run may end meanwhile, when a queued message is withdrawn."""
    return any(each.run_id == run_id and each.event["type"] in events.TERMINAL for each in entries)


class RunFollower(Follower):
    """Reads from memory alone if created before its run starts. Otherwise call `attach`."""

    def __init__(self, source: "Followers", run: Run) -> None:
        super().__init__(source, run.thread_id, run.id)
        self._run = run

    def attach(self, cursor: str | None = None) -> Self:
        try:
            self._attach(cursor)
        except BaseException:
            self.close()
            raise
        return self

    def _attach(self, cursor: str | None) -> None:
        run, reader = self._run, self._reader

        def is_cursor(entry: LogEntry) -> bool:
            return entry.id == cursor and entry.run_id == run.id

        def is_start(entry: LogEntry) -> bool:
            return _starts(entry) and (entry.run_id, entry.segment) == (run.id, run.segment)

        recent = run.ended_at is None or run.ended_at > time.time() - 2 * IN_TRANSIT_SECONDS
        expected = is_cursor if cursor and cursor != NO_CURSOR else is_start
        history = self._history(expected if recent and run.segment else None)
        at, start = _find(history, is_cursor), _find(history, is_start)
        at_old_end = at is not None and 0 < history[at].segment < run.segment
        if at is not None and not (at_old_end and not _starts(history[at])):
            if not self._go_on_after(history, at):
                reader = self._reader = Reader(self._source.store, run.thread_id, run.id)
                self._start_over(history, start)
        elif start is not None and (at is not None or not cursor):
            reader.skip(history[:start])
            reader.read(history[start:])
        else:
            self._start_over(history, start)
        if not reader.finished and (run.ended or run.status == "waiting"):
            self._suspicious = not recent
            self._close_from_store(run.id)

    def _go_on_after(self, history: list[LogEntry], at: int) -> bool:
        """Return false if the log no longer shows which messages the client has open."""
        seen = history[: at + 1]
        start = _find(seen, lambda entry: _starts(entry) and entry.run_id == self._run.id) or 0
        self._reader.skip(seen[:start])
        self._reader.read(seen[start:])
        if self._reader.stale:
            return False
        self._reader.take()
        self._reader.read(history[at + 1 :])
        return True

    def _start_over(self, history: list[LogEntry], start: int | None) -> None:
        run, reader = self._run, self._reader
        reader.start(run.id, run.segment)
        reader.skip(history[:start])
        if run.status == "running" or start is not None:
            reader.snapshot()
        if start is None:
            # Skipped entries may hold text that was streamed but not stored in time for a snapshot.
            reader.stale = run.status != "queued"
        reader.read(history)

    def _over(self) -> bool:
        return self._reader.finished

    def _check_store(self) -> None:
        if not self._subscription.remote:
            if self._source.leases.holder_of(self._run):
                return
            self._reader.read(self._history(None))
        if not self._reader.finished:
            self._close_from_store(self._run.id)


class ThreadFollower(Follower):
    """Starts with the run in progress, if there is one. ``snapshot`` puts the messages first.

    ``last_seq`` is the newest message that the client has, if the caller knows it.
    """

    _round: Round[int]

    def __init__(
        self,
        source: "Followers",
        thread_id: str,
        cursor: str | None = None,
        *,
        snapshot: bool = False,
        last_seq: int | None = None,
    ) -> None:
        super().__init__(source, thread_id, None)
        self._deadline = time.monotonic() + THREAD_SECONDS
        self._is_idling = False
        self.may_idle: Callable[[], bool] = lambda: False
        """Asked at the deadline. If true, the stream stays open until there is an event."""
        self.has_withheld = False
        """Whether it ended at an event, which the client must be authorized again to see."""
        try:
            self._attach(cursor, snapshot, last_seq)
        except BaseException:
            self.close()
            raise

    def _attach(self, cursor: str | None, snapshot: bool, last_seq: int | None) -> None:
        reader, history = self._reader, self._history(None)
        at = None if snapshot else _find(history, lambda entry: entry.id == cursor)
        past = history if at is None else history[: at + 1]
        start = _find(past, _starts)
        if start is None or _has_ended(past[start].run_id, past[start:]):
            start = len(past)
        reader.skip(past[:start])
        if at is not None:
            reader.read(past[start:])
            reader.take()
            reader.last_seq = max(entry.last_seq for entry in past)
        elif snapshot or cursor:
            reader.snapshot()
        elif last_seq is not None:
            reader.last_seq = last_seq
        else:
            reader.last_seq = self._source.last_seqs([self._thread_id]).get(self._thread_id, 0)
        reader.read(history[start:])

    def batches(self) -> Iterator[list[Frame]]:
        for batch in super().batches():
            if batch and self._is_idling:
                self.has_withheld = True
                return
            yield batch
            if not self._is_idling and time.monotonic() > self._deadline and self.may_idle():
                self._is_idling = True
                self._deadline += IDLE_SECONDS - THREAD_SECONDS

    def _over(self) -> bool:
        leaving = self._source.shutdown.begun and self._reader.run is None
        return self._done or leaving or time.monotonic() > self._deadline

    def _next_check(self) -> float:
        due = super()._next_check()
        self._round = self._source.rounds.join(self._thread_id, due)
        if self._suspicious:
            return max(due, self._round.due)  # An event in transit gets all of its time.
        if self._round.due > self._deadline:
            # End in turn, or the clients would reconnect at once and overflow the database's pool.
            delay = next(self._round.places) * _LEAVING_SECONDS
            return self._round.due + delay % self._source.rounds.gap
        return self._round.due

    def _check_store(self) -> None:
        reader = self._reader
        if reader.run:
            self._close_from_store(reader.run[0])
            return
        last_seq = self._round.get(self._thread_id)
        if last_seq is None:
            self._done = True
        elif self._confirmed(reader.stale or last_seq > reader.last_seq):
            reader.snapshot()
            reader.last_seq = max(reader.last_seq, last_seq)


@dataclass
class Followers:
    """The factory of `Follower` objects, with their shared dependencies."""

    settings: Settings
    store: Store
    hub: Hub
    leases: Leases
    shutdown: Shutdown

    def __post_init__(self) -> None:
        gap = min(self.settings.heartbeat_seconds / _ROUNDS_A_HEARTBEAT, 2 * IN_TRANSIT_SECONDS)
        self.rounds = Rounds(self.last_seqs, gap)

    def last_seqs(self, thread_ids: list[str]) -> dict[str, int]:
        """The newest message of each thread that has not been deleted."""
        with self.store.read() as connection:
            return dict(connection.execute(_LAST_SEQS, {"ids": thread_ids}).all())

    def of_run(self, run: Run) -> RunFollower:
        return RunFollower(self, run)

    def of_thread(
        self,
        id: str,
        cursor: str | None = None,
        *,
        snapshot: bool = False,
        last_seq: int | None = None,
    ) -> ThreadFollower:
        return ThreadFollower(self, id, cursor, snapshot=snapshot, last_seq=last_seq)
