"""Compares what the clients were promised with the threads, the store and the outside world."""

import contextlib
from collections import Counter

from tests.faults.deployment import text_of
from tests.faults.soak import actions
from tests.support.agui import check_stream
from tests.support.services import wait_until

_UNFINISHED = """
    SELECT id, status FROM agora_runs WHERE status IN ('queued', 'running')
        OR status = 'waiting' AND id NOT IN (
            SELECT run_id FROM agora_approvals WHERE status = 'pending')
    UNION ALL SELECT id, status FROM agora_approvals WHERE status IN ('approved', 'executing')
"""


def settle(shop, supervise, trapper):
    """Give recovery time to finish. What is left after that is stuck."""

    def is_settled():
        supervise()
        return not (shop.query(_UNFINISHED) or trapper.held())

    with contextlib.suppress(AssertionError):
        wait_until(is_settled, 120, interval=0.25)


def run_statuses(shop):
    return Counter(dict(shop.query("SELECT status, count(*) FROM agora_runs GROUP BY status")))


def violations(shop, user, turns):
    accepted = [turn for turn in turns if turn.run_id]
    threads = {id: user.texts(id) for id in {turn.thread_id for turn in accepted}}
    stored = Counter(text for texts in threads.values() for text in texts)
    runs = Counter(thread_id for (thread_id,) in shop.query("SELECT thread_id FROM agora_runs"))
    return {
        "accepted messages lost": [
            t.message for t in accepted if not stored[t.message] and not _withdrawn(shop, t)
        ],
        "messages doubled": [
            *(turn.message for turn in accepted if stored[turn.message] > 1),
            *(runs - Counter(turn.thread_id for turn in accepted)),
        ],
        **actions.violations(shop, turns),
        "runs or actions stuck": shop.query(_UNFINISHED),
        "runs failed": shop.query("SELECT id, error_code FROM agora_runs WHERE status = 'failed'"),
        "streams wrong": [fault for t in accepted if (fault := _stream_fault(t, threads))],
        "histories refused by the model server": shop.model.refused,
    }


def _withdrawn(shop, turn):
    """Its sender stopped it while it was still in the queue."""
    query = f"SELECT status, started_at FROM agora_runs WHERE id = '{turn.run_id}'"
    return turn.stopped and shop.query(query) == [("cancelled", None)]


def _stream_fault(turn, threads):
    """Its pieces, joined across reconnections, must be one valid stream of a stored answer."""
    # After a stale cursor the stream starts over, and the client with it.
    kinds = [event["type"] for event in turn.events]
    start = max(index for index, kind in enumerate(kinds) if kind == "RUN_STARTED")
    try:
        text = text_of(check_stream(turn.events[start:]))
    except AssertionError:
        return f"{turn.message}: {kinds} is not valid"
    outcome = turn.events[-1].get("outcome", {}).get("type")
    if outcome == "success" and not (text and text in threads[turn.thread_id]):
        return f"{turn.message}: showed {text!r} after {kinds}"
    return None
