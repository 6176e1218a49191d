"""Parks or ends a run, and gives back the budget that it holds."""

from flask_agora.budgets import holds
from flask_agora.runs import lifecycle
from flask_agora.runs.transaction import Transaction
from flask_agora.values.errors import RunFailure
from flask_agora.values.records import Run


def park(tx: Transaction, run: Run, *, for_person: bool) -> None:
    holds.release(tx, run)
    lifecycle.park(tx, run, for_person=for_person)


def end(tx: Transaction, run: Run, status: str, failure: RunFailure | None = None) -> None:
    holds.release(tx, run)
    lifecycle.end(tx, run, status, failure)
