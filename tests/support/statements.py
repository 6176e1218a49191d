"""Records the SQL that a host sends to its store."""

import contextlib
import threading

import sqlalchemy as sa


@contextlib.contextmanager
def statements_of(host):
    """Only this thread's: sweeps and lease renewals come at any time."""
    seen, engine, caller = [], host.runtime.store.engine, threading.get_ident()

    def note(connection, cursor, statement, *_):
        if threading.get_ident() == caller:
            seen.append(statement)

    sa.event.listen(engine, "before_cursor_execute", note)
    try:
        yield seen
    finally:
        sa.event.remove(engine, "before_cursor_execute", note)
