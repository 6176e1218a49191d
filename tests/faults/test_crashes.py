"""Processes that are killed, frozen, or told to stop."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.deployment import text_of
from tests.support.agui import check_stream
from tests.support.model_server import Hold, answer, call, redacted, thinking
from tests.support.services import wait_until

STORY = "Once upon a time there was a shop"


def test_a_waiting_run_and_its_thread_go_on_after_every_process_is_replaced(
    deploy, model, mariadb_url
):
    reply = [thinking("First"), redacted(), thinking("Second"), call("confirm", order=7)]
    model.script([reply, "Paid.", "You are welcome."])
    shop = deploy(mariadb_url)
    web = shop.web()
    user = shop.user(web)
    turn = user.chat("Pay order 7")
    assert turn["status"] == "waiting"

    web.kill()
    web.start()
    assert user.approve(turn["approvals"][0]["id"]).status_code == 200
    user.wait_for(f"/runs/{turn['runId']}", "completed")
    assert user.chat("Thanks", threadId=turn["threadId"])["text"] == "You are welcome."

    assert [effect["order"] for effect in shop.effects()] == [7]
    # The model server has also checked each block's signature.
    replayed = model.requests[1].blocks("thinking", "redacted_thinking")
    assert [block.get("thinking") for block in replayed] == ["First", None, "Second"]
    texts = user.texts(turn["threadId"])
    assert (texts[0], texts[-2]) == ("Pay order 7", "Thanks")


def test_another_process_finishes_what_a_killed_one_was_doing(deploy, model, sqlite_url):
    shop = deploy(sqlite_url)
    doomed, survivor = shop.webs(2)
    before, after = shop.user(doomed), shop.user(survivor)
    paying = before.chat("confirm 7")
    [approval] = paying["approvals"]

    hold = Hold()
    model.script([answer("A first try", hold=hold, after=1), STORY, STORY, STORY])
    with shop.tools_held(), before.say() as cut:
        started = next(cut)
        cut.until("TEXT_MESSAGE_CONTENT")
        queued = before.post("/chat", json={"message": "More", "threadId": started["threadId"]})
        before.approve(approval["id"])
        wait_until(shop.effects)
        doomed.kill()

    cursor = {"Last-Event-ID": cut.last_id}
    with after.events("GET", f"/runs/{started['runId']}/stream", headers=cursor) as stream:
        assert text_of(check_stream([*cut.seen, *stream])) == STORY
    after.wait_for(f"/runs/{queued.json()['runId']}", "completed")
    assert after.texts(started["threadId"]) == ["Hi", STORY, "More", STORY]

    after.wait_for(f"/runs/{paying['runId']}", "completed")
    assert after.get(f"/approvals/{approval['id']}").json()["status"] == "unknown"
    assert any("unknown" in result for request in model.requests for result in request.results)
    assert len(shop.effects()) == 1


def test_a_frozen_process_that_lost_its_run_can_write_no_more(deploy, model, postgresql_url):
    hold = Hold()
    model.script([answer("The old holder's answer", hold=hold, after=1), STORY, "Hello."])
    shop = deploy(postgresql_url)
    frozen, survivor = shop.webs(2)
    with shop.user(frozen).say() as stream:
        started = next(stream)
        stream.until("TEXT_MESSAGE_CONTENT")
        [worker] = frozen.children()
        os.kill(worker, signal.SIGSTOP)
        hold.release()
        shop.user(survivor).wait_for(f"/runs/{started['runId']}", "completed")
        os.kill(worker, signal.SIGCONT)
        list(stream)
    assert text_of(check_stream(stream.seen)) == STORY
    assert shop.user(frozen).texts(started["threadId"]) == ["Hi", STORY]


def test_a_killed_workers_payment_is_unknown_and_only_an_idempotent_action_is_repeated(
    deploy, postgresql_url, redis_url
):
    shop = deploy(postgresql_url, redis_url)
    web, worker = shop.web(), shop.bare_worker()
    customer, finance = shop.user(web), shop.user(web, "finance")
    ids = []
    with shop.tools_held():
        for message in ("propose 1", "notify 2"):
            ids.append(customer.ask_for(message))
            finance.approve(ids[-1])
            worker.start()
            wait_until(lambda: len(shop.effects()) == len(ids))
            worker.kill()
    worker.start()

    payment, notice = ids
    finance.wait_for(f"/approvals/{notice}", "succeeded")
    finance.wait_for(f"/approvals/{payment}", "unknown")
    assert [effect["key"] for effect in shop.effects()] == [payment, notice, notice]
    assert shop.user(web, "admin").get(f"/approvals/{payment}").json()["status"] == "unknown"


def test_an_action_that_outlives_its_lease_is_unknown_until_its_late_result(
    deploy, postgresql_url, redis_url
):
    shop = deploy(postgresql_url, redis_url)
    web, _ = shop.web(), shop.preloaded_worker()
    id, finance = shop.user(web).ask_for("propose 1"), shop.user(web, "finance")
    with shop.tools_held():
        finance.approve(id)
        [effect] = wait_until(shop.effects)
        os.kill(effect["pid"], signal.SIGSTOP)
    finance.wait_for(f"/approvals/{id}", "unknown")
    os.kill(effect["pid"], signal.SIGCONT)
    assert finance.wait_for(f"/approvals/{id}", "succeeded")["result"] == "Paid 1"
    assert len(shop.effects()) == len(shop.query("SELECT * FROM payments")) == 1


def test_under_rq_an_action_runs_on_past_its_timeout_and_the_drain_to_its_late_result(
    deploy, sqlite_url, redis_url
):
    drain = 0.1
    shop = deploy(sqlite_url, redis_url, AGORA_TOOL_TIMEOUT=0.5, AGORA_DRAIN_SECONDS=drain)
    web, _ = shop.web(), shop.bare_worker()
    id, finance = shop.user(web).ask_for("propose 1"), shop.user(web, "finance")
    with shop.tools_held():
        finance.approve(id)
        finance.wait_for(f"/approvals/{id}", "unknown")
        # What is at issue is that nothing happens when this time has passed.
        time.sleep(10 * drain)
    assert finance.wait_for(f"/approvals/{id}", "succeeded")["result"] == "Paid 1"
    assert len(shop.effects()) == len(shop.query("SELECT * FROM payments")) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
def test_a_deploy_lets_runs_finish_and_is_not_held_up_by_an_open_chat(
    deploy, model, sqlite_url, number
):
    hold = Hold()
    model.script(["Hello.", answer(STORY, hold=hold, after=1), answer(STORY, hold=hold, after=1)])
    shop = deploy(sqlite_url, AGORA_DRAIN_SECONDS=100)
    web = shop.web("--graceful-timeout", 120)
    user, [worker] = shop.user(web), web.children()
    idle_thread = user.chat()["threadId"]
    with user.say() as unwatched:
        left = next(unwatched)["runId"]
    with user.events("GET", f"/threads/{idle_thread}/stream") as idle, user.say() as watched:
        hold.wait(2)
        web.signal(number)
        with ThreadPoolExecutor(1) as pool:
            try:
                # Its end shows that the worker is on its way out.
                pool.submit(list, idle).result(30)
            except TimeoutError:
                web.kill()
                raise
        hold.release()
        assert text_of(watched) == STORY
    wait_until(lambda: worker not in web.children())
    if number == signal.SIGTERM:
        assert web.wait() == 0

    assert shop.user(web.start()).get(f"/runs/{left}").json()["text"] == STORY
    assert len(model.requests) == 3


def test_a_run_that_outlasts_the_drain_is_handed_over_without_waiting_for_its_lease(
    deploy, model, sqlite_url
):
    model.script([answer("Never ends", hold=Hold(), after=1), STORY])
    shop = deploy(sqlite_url, AGORA_DRAIN_SECONDS=0.2, AGORA_LEASE_SECONDS=600)
    web = shop.web("--graceful-timeout", 120)
    with shop.user(web).say() as stream:
        started = next(stream)
        stream.until("TEXT_MESSAGE_CONTENT")
        web.stop(timeout=30)
    assert shop.flask("agora", "sweep").stdout == "Runs recovered: 1\n"
    assert shop.user(web.start()).texts(started["threadId"]) == ["Hi", STORY]
