"""Optional limits on how fast an actor sends, and on how many threads work for them at once."""

import sqlalchemy as sa

from flask_agora.budgets import accounts
from flask_agora.runs.transaction import Transaction
from flask_agora.store.tables.core import runs
from flask_agora.values.errors import Refusal
from flask_agora.values.records import Run

_MINUTE = 60
_RETRY_SECONDS = 2

# Count only runs with a lease, which leaves out those that wait for a person.
_BUSY_THREADS = sa.select(runs.c.root_thread_id).where(
    runs.c.lease_until > sa.literal_column("0"),
    runs.c.tenant == sa.bindparam("tenant"),
    runs.c.owner == sa.bindparam("owner"),
)


def admit(tx: Transaction, run: Run) -> None:
    """Call this in the transaction that accepts a send, so that a refused send is not counted."""
    limit = tx.settings.rate_limit
    if not (limit.sends_per_minute or limit.concurrent_runs):
        return
    account = accounts.of(run.scope)[0]
    row = accounts.lock(tx.connection, account)
    if most := limit.concurrent_runs:
        busy = set(tx.connection.scalars(_BUSY_THREADS, run.scope))
        if len(busy) >= most and run.root_thread_id not in busy:
            message = f"You may have {most} of your chats answering at once. Wait for one to end."
            raise Refusal(429, "too_many_runs", message, retry_after=_RETRY_SECONDS)
    if most := limit.sends_per_minute:
        recent = sorted(moment for moment in row["sends"] or () if moment > tx.now - _MINUTE)
        if len(recent) >= most:
            message = f"You may send {most} messages a minute."
            wait = min(recent[-most] + _MINUTE - tx.now, _MINUTE)
            raise Refusal(429, "rate_limited", message, retry_after=wait)
        accounts.write(tx.connection, account, sends=[*recent, tx.now])
