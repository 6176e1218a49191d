"""Removes threads that were deleted or have gone unused, on request or from the sweeper."""

import time

import sqlalchemy as sa

from flask_agora.actors import ALL_TENANTS
from flask_agora.config.operations import Retention
from flask_agora.features.data_rights.holdings import Condition, Subject
from flask_agora.features.data_rights.removal import Removal, Removed
from flask_agora.runs.governance import audit
from flask_agora.runs.runtime import Runtime
from flask_agora.store.tables import governance
from flask_agora.store.tables.core import counters, threads
from flask_agora.store.tables.governance import approvals, audit_parts

INTERVAL_SECONDS = 3600
_DAY = 86_400
_NEXT = "retention"
_OWED = (approvals.c.status == "unknown") | approvals.c.due_at.is_not(None)
"""An outcome that an operator has yet to settle, or a signal that has yet to be delivered."""

_t = threads.c


def prune(
    runtime: Runtime,
    subject: Subject | None = None,
    days: float | None = None,
    *,
    dry_run: bool = False,
) -> Removed:
    """``days`` takes the place of the configured periods for unused threads."""
    policy = runtime.settings.retention or Retention()
    if days is not None:
        if isinstance(days, bool) or not days > 0:
            raise ValueError(f"days must be more than 0, not {days!r}.")
        policy = policy.model_copy(update={"days": days, "tenants": {}})
    removal, now = Removal(runtime, dry_run=dry_run), time.time()
    chosen = _expired(policy, now) & (subject.owns(threads) if subject else sa.true())
    removal.remove_threads(chosen, subject.owner if subject else None, spared=_OWED)
    if policy.audit_days:
        entry, part = governance.audit.c, audit_parts.c
        old = sa.exists().where(
            entry.id == part.entry_id, entry.created_at < now - policy.audit_days * _DAY
        )
        theirs = subject.owns(audit_parts) if subject else sa.true()
        removal.delete(audit_parts, (part.part == "content") & theirs & old)
    report = removal.report()
    if report.deleted and not dry_run:
        with runtime.store.write() as connection:
            tenant = subject.tenant if subject else ALL_TENANTS
            audit.record(
                connection, "data.pruned", tenant=tenant, facts={"deleted": report.deleted}
            )
    return report


def _expired(policy: Retention, now: float) -> Condition:
    periods: list[tuple[Condition, float | None]] = [
        (_t.tenant.not_in(policy.tenants), policy.days),
        *((_t.tenant == tenant, days) for tenant, days in policy.tenants.items()),
    ]
    unused = (within & (_t.updated_at < now - days * _DAY) for within, days in periods if days)
    return sa.or_(_t.deleted_at <= now - policy.deleted_days * _DAY, *unused)


class Schedule:
    """Pruning reads every thread's row, so only one process starts it, and not at each sweep."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def sweep(self) -> None:
        store, now, row = self._runtime.store, int(time.time()), counters.c.name == _NEXT
        with store.read() as connection:
            if (connection.scalar(sa.select(counters.c.value).where(row)) or 0) > now:
                return
        claim = counters.update().where(row, counters.c.value <= now)
        with store.write() as connection:
            connection.execute(store.insert_missing(counters), {"name": _NEXT, "value": 0})
            is_ours = connection.execute(claim.values(value=now + INTERVAL_SECONDS)).rowcount
        if is_ours:
            self._runtime.jobs.enqueue(prune)
