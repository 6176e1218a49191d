"""One app in two web processes, with nothing broken but connections."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.deployment import text_of
from tests.support.agui import check_stream
from tests.support.model_server import Hold, answer
from tests.support.services import Nginx, wait_until

STORY = "Once upon a time there was a shop"


@pytest.mark.parametrize(("tool", "approver"), [("confirm", "customer"), ("propose", "finance")])
def test_approvals_sent_to_both_at_once_decide_once_and_pay_once(pair, tool, approver):
    id = pair.user(pair.one).ask_for(f"{tool} 40")
    deciders = [pair.user(web, approver) for web in (pair.one, pair.two) * 4]
    barrier = threading.Barrier(len(deciders))

    def approve(decider):
        barrier.wait()
        return decider.approve(id).status_code

    with ThreadPoolExecutor(len(deciders)) as pool:
        assert sorted(pool.map(approve, deciders)) == [200] + [409] * 7
    assert deciders[0].wait_for(f"/approvals/{id}", "succeeded")["decidedBy"] == approver
    assert [(effect["order"], effect["by"]) for effect in pair.effects()] == [(40, "customer")]
    assert pair.query(f"SELECT count(*) FROM payments WHERE id = '{id}'") == [(1,)]


def test_a_client_that_changes_process_after_each_event_sees_each_once(pair):
    pair.model.script([answer(STORY, gap=0.06)])
    users = itertools.cycle([pair.user(pair.two), pair.user(pair.one)])
    with pair.user(pair.one).say() as stream:
        seen = [started := next(stream)]
    while seen[-1]["type"] != "RUN_FINISHED":
        cursor = {"Last-Event-ID": stream.last_id}
        with next(users).events(
            "GET", f"/runs/{started['runId']}/stream", headers=cursor
        ) as stream:
            seen.append(next(stream))
    assert "MESSAGES_SNAPSHOT" not in [event["type"] for event in seen]
    assert text_of(check_stream(seen)) == STORY == next(users).texts(started["threadId"])[-1]


def test_closing_the_tab_stops_nothing_and_stop_works_from_another_process(pair):
    hold = Hold()
    pair.model.script(lambda request: answer(STORY, hold=hold, after=2))
    here, there = pair.user(pair.one), pair.user(pair.two)
    with here.say() as closed:
        left = next(closed)["runId"]
        closed.until("TEXT_MESSAGE_CONTENT")
    with here.say() as stream:
        stopped = next(stream)["runId"]
        stream.until(lambda _: text_of(stream.seen) == "Once upon ")
        assert pair.user(pair.two, "finance").post(f"/runs/{stopped}/cancel").status_code == 404
        result = there.post(f"/runs/{stopped}/cancel").json()
        assert (result["status"], result["text"]) == ("cancelled", "Once upon ")
        assert stream.until("RUN_FINISHED")["outcome"] == {"type": "cancelled"}
    hold.release()
    assert there.wait_for(f"/runs/{left}", "completed")["text"] == STORY


@pytest.mark.parametrize(
    ("directives", "silence"),
    [("proxy_read_timeout 3s;", 3.5), pytest.param("", 90, marks=pytest.mark.opt_in)],
    ids=["impatient", "default"],
)
def test_a_stream_flows_through_nginx_while_a_tool_is_silent(pair, start, directives, silence):
    proxy = start(Nginx(pair.one.url, directives))
    pair.user(pair.one).chat()  # A process's first turn imports the SDK, which is not at issue.
    with contextlib.ExitStack() as held:
        held.enter_context(pair.tools_held())
        with pair.user(proxy).say("lookup 7") as stream:
            # It gets here only if nginx passes events on while the run is still going.
            stream.until("TOOL_CALL_END")
            with ThreadPoolExecutor(1) as pool:
                reading = pool.submit(list, stream)
                wait_until(lambda: stream.heartbeats * 0.2 > silence or reading.done(), 150)
                held.close()
            reading.result()
    assert text_of(check_stream(stream.seen)) == "Result: Found 7"


def test_twenty_slow_answers_leave_a_pool_of_two_free_for_the_host(pair):
    hold = Hold()
    pair.model.script(lambda request: answer(STORY, hold=hold, after=1))
    user = pair.user(pair.one)

    def by_stream():
        with user.say() as stream:
            return text_of(stream)

    with ThreadPoolExecutor(30) as pool:
        answers = [pool.submit(by_stream) for _ in range(20)]
        answers += [pool.submit(lambda: user.chat()["text"]) for _ in range(10)]
        try:
            hold.wait(30)
            assert pair.one.client().get("/users").json() == {"count": 3}
            assert user.get("/threads").status_code == 200
        finally:
            hold.release()
    assert [each.result() for each in answers] == [STORY] * 30


def test_a_proposals_outcome_reaches_a_thread_that_is_open_in_another_process(pair):
    turn = pair.user(pair.one).chat("propose 9")
    with pair.user(pair.two).events("GET", f"/threads/{turn['threadId']}/stream") as stream:
        pair.user(pair.one, "finance").approve(turn["approvals"][0]["id"])
        outcome = stream.until(lambda event: "Paid 9" in event.get("delta", ""))
    assert pair.user(pair.two).texts(turn["threadId"])[-1] == outcome["delta"]
