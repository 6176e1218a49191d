"""The jobs that expire an approval and send its signals."""

from dataclasses import dataclass

from blinker import NamedSignal
from flask import Flask

from flask_agora import signals
from flask_agora.governance.approvals import requests, settlement, transitions
from flask_agora.runs.jobs import AGAIN, Again, Jobs
from flask_agora.runs.transaction import Transactions
from flask_agora.runs.views import approval_view
from flask_agora.store import rows
from flask_agora.store.database import Store
from flask_agora.values.records import Approval
from flask_agora.values.result import View


@dataclass
class ApprovalJobs:
    app: Flask
    store: Store
    transactions: Transactions
    jobs: Jobs

    def __post_init__(self) -> None:
        self.jobs.handle(transitions.EXPIRE, self._expire)
        self.jobs.handle(requests.ANNOUNCE_REQUESTED, self._announce_requested)
        self.jobs.handle(transitions.ANNOUNCE_SETTLED, self._announce_settled)

    def _expire(self, id: str) -> None:
        if seen := self._read(id):
            with self.transactions.begin(seen.thread_id) as tx:
                if approval := rows.approvals.get(tx.connection, id):
                    settlement.expire_if_due(tx, approval)

    def _announce_requested(self, id: str) -> None:
        """Send the signal once. A retry after one receiver fails would repeat the others' mail."""
        if (approval := self._read(id)) and approval.status == "pending":
            self._send(signals.approval_requested, approval)

    def _announce_settled(self, id: str) -> Again | None:
        approval = self._read(id)
        return None if approval is None or self._send(signals.approval_settled, approval) else AGAIN

    def _send(self, signal: NamedSignal, approval: Approval) -> bool:
        """Send the signal with the tenant, which a receiver needs to find whom to notify."""
        view = View(approval_view(approval), tenant=approval.tenant or None)
        return signals.notify(signal, self.app, approval=view)

    def _read(self, id: str) -> Approval | None:
        with self.store.read() as connection:
            return rows.approvals.get(connection, id)
