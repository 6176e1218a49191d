"""Compares what is recorded of each action with the shop's tables and the outside world."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.faults.soak.traffic import Turn
from tests.faults.tools import KINDS

_ALLOWED = {
    "approve": {"succeeded", "failed", "unknown"},
    "reject": {"rejected"},
    None: {"pending", "superseded"},
}


@dataclass
class Action:
    turn: Turn
    status: str | None
    result: object
    attempts: list
    """The key of each execution that began."""
    payments: list
    bookings: list
    """The reference of each row, as for payments."""

    def __str__(self):
        return (
            f"{self.turn.message} ({self.turn.approval_id}): {self.turn.verdict}, {self.status}, "
            f"{len(self.attempts)} attempts, paid {self.payments}, result {self.result!r}"
        )

    @property
    def kind(self):
        return KINDS[self.turn.tool]

    @property
    def took_effect(self):
        return bool(self.payments or self.bookings or (self.kind != "atomic" and self.attempts))

    @property
    def was_stopped(self):
        return self.turn.stopped and self.status == "cancelled" and not self.took_effect

    def is_doubled(self):
        """An idempotent or atomic action may be tried again, but only under one key."""
        may_repeat = self.kind in ("idempotent", "atomic")
        attempts = set(self.attempts) if may_repeat else self.attempts
        return max(map(len, (attempts, self.payments, self.bookings))) > 1

    def is_unapproved(self):
        allowed = {self.turn.approval_id} if self.turn.verdict == "approve" else set()
        return not set(self.attempts) <= allowed

    def is_lost(self):
        if not (self.status and self.turn.verdict == "approve") or self.was_stopped:
            return False
        results = [{"message": f"Paid {self.turn.order}", "reference": r} for r in self.payments]
        is_whole = self.payments == self.bookings
        return not (self.status == "succeeded" and is_whole and self.result in results)

    def is_misreported(self):
        if self.status is None or self.was_stopped:
            return False
        if self.status not in _ALLOWED[self.turn.verdict]:
            return True
        if self.status == "succeeded":
            done = self.attempts if self.kind == "idempotent" else self.payments
            return self.kind == "raising" or not done
        return self.status != "unknown" and self.took_effect


def violations(shop, turns):
    every = _actions(shop, turns)
    atomic = [action for action in every if action.kind == "atomic"]
    return {
        "actions doubled": list(filter(Action.is_doubled, every)),
        "actions unapproved": list(filter(Action.is_unapproved, every)),
        "atomic actions unknown": [each for each in atomic if each.status == "unknown"],
        "atomic actions lost": list(filter(Action.is_lost, atomic)),
        "actions failed that took effect": [
            each for each in every if each.status == "failed" and each.took_effect
        ],
        "decisions lost or misreported": list(filter(Action.is_misreported, every)),
    }


def statuses(shop, turns):
    counts = defaultdict(Counter)
    for action in _actions(shop, turns):
        if action.status:
            counts[f"{action.kind} actions"][action.status] += 1
    return dict(sorted(counts.items()))


def _actions(shop, turns):
    stored = {
        id: (status, result and json.loads(result))
        for id, status, result in shop.query("SELECT id, status, result FROM agora_approvals")
    }
    by_order = [
        _grouped((effect["order"], effect["key"]) for effect in shop.effects()),
        _grouped(shop.query("SELECT order_id, reference FROM payments")),
        _grouped(shop.query("SELECT order_id, reference FROM bookings")),
    ]
    return [
        Action(
            turn,
            *(stored[turn.approval_id] if turn.approval_id else (None, None)),
            *(found[turn.order] for found in by_order),
        )
        for turn in turns
        if KINDS.get(turn.tool, "read") != "read"
    ]


def _grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
