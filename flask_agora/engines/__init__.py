"""An engine runs a turn in place of the built-in loop, and hands each call back to the gate."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from flask_agora.budgets.ledger import Spend
from flask_agora.host.tools import Tool
from flask_agora.providers.base import Chunk, ModelRequest
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.transaction import Transaction
from flask_agora.runtime import Runtime
from flask_agora.values.records import Run

__all__ = ["Engine", "Spend"]


class Engine(Protocol):
    def check(self, runtime: Runtime) -> None:
        """Raise `ConfigurationError` for a setting that this engine cannot honour."""

    def tools(self, run: ActiveRun) -> Iterable[Tool]:
        """Stand-ins for the engine's own tools, through which their calls are approved."""

    def step(self, run: ActiveRun, request: ModelRequest) -> Iterator[Chunk | Spend]:
        """Go on with the turn until it needs a call or ends. Any process may be asked to.

        Yield deltas, a `Spend` for each model call, and last the `Reply`. Changes to
        ``run.record.state`` are committed with the next `Spend` or `Reply`.
        """

    def end(self, tx: Transaction, run: Run) -> None:
        """The run has ended in this transaction, perhaps in the middle of the engine's turn."""

    def erase(self, thread_id: str) -> None:
        """Remove all that the engine keeps of a thread, or raise."""
