from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agui import check_stream, shown
from tests.support.host import USERS, Host
from tests.support.model_server import Hold, answer, call
from tests.support.processes import wait_until


@pytest.fixture
def busy(make_host, model):
    """A user, and a thread whose first run is held until the test releases it."""
    host, hold = make_host(AGORA_LIMITS={"queued_messages": 3}, **Host.LIVE), Hold()
    host.add_refund()
    replies = {
        "Slow": answer("Slow.", hold=hold),
        "Refund": answer(call("refund", number=7, amount=1), hold=hold),
    }
    model.script(lambda request: replies.get(request.text, f"Re: {request.text}"))

    def start(message="Slow"):
        with host.user().events("POST", "/stream", {"message": message}) as stream:
            return host.user(), stream.until("RUN_STARTED"), hold

    yield start
    hold.release()


def test_sends_to_a_busy_thread_queue_in_order_and_can_be_withdrawn(busy):
    user, first, hold = busy()
    thread = first["threadId"]
    one, two, three = (user.chat(text, 202, threadId=thread) for text in ("One", "Two", "Three"))
    assert one["status"] == "queued"
    assert user.chat("Four", 429, threadId=thread)["code"] == "queue_full"
    assert user.delete(f"/threads/{thread}/queue/{two['runId']}").json["status"] == "cancelled"
    assert user.delete(f"/threads/{thread}/queue/{first['runId']}").status_code == 409
    queue = user.get(f"/threads/{thread}/queue").json["items"]
    assert [item["message"] for item in queue] == ["One", "Three"]
    hold.release()
    user.wait_for(f"/runs/{three['runId']}", "completed")
    texts = [message["content"] for message in user.messages(thread)]
    assert texts == ["Slow", "Slow.", "One", "Re: One", "Three", "Re: Three"]


def test_the_stream_of_a_queued_send_opens_at_once_and_shows_only_its_own_run(busy):
    user, first, hold = busy()
    with user.events("POST", "/stream", {"message": "Next", "threadId": first["threadId"]}) as own:
        assert own.until("RUN_STARTED")["runId"] != first["runId"]
        hold.release()
        list(own)
    assert shown(check_stream(own.seen)) == ["Re: Next"]


def test_cancel_releases_the_queue(busy):
    user, first, _ = busy()
    queued = user.chat("Next", 202, threadId=first["threadId"])
    user.post(f"/runs/{first['runId']}/cancel")
    assert user.wait_for(f"/runs/{queued['runId']}", "completed")["text"].endswith("Next")


def test_a_message_queued_before_a_card_stays_queued_until_a_later_one_supersedes(busy):
    user, first, hold = busy("Refund")
    early = user.chat("Early", 202, threadId=first["threadId"])
    hold.release()
    user.wait_for(f"/runs/{first['runId']}", "waiting")
    assert user.get(f"/runs/{early['runId']}").json["status"] == "queued"

    late = user.post("/chat", {"message": "Late", "threadId": first["threadId"]}).json
    user.wait_for(f"/runs/{late['runId']}", "completed")
    stopped = user.get(f"/runs/{first['runId']}").json
    assert (stopped["status"], stopped["approvals"][0]["status"]) == ("cancelled", "superseded")
    texts = [message["content"] for message in user.messages(first["threadId"])]
    assert texts[-4:] == ["Early", "Re: Early", "Late", "Re: Late"]


def test_deleting_a_thread_stops_all_that_it_has_going_on(busy):
    user, first, _ = busy()
    queued = user.chat("Next", 202, threadId=first["threadId"])
    assert user.delete(f"/threads/{first['threadId']}").status_code == 200
    for path in (f"/threads/{first['threadId']}", f"/runs/{queued['runId']}"):
        assert user.get(path).status_code == 404
    assert user.chat(expect=404, threadId=first["threadId"])["code"] == "not_found"
    assert user.get("/threads").json["items"] == []


def test_resends_with_one_key_attach_to_one_run(make_host, model, database_url):
    hosts = [make_host(AGORA_DATABASE_URL=database_url, **Host.LIVE) for _ in range(2)]

    def send(host, name="customer", message="Hi"):
        return host.user(name).post("/chat", {"message": message}, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(6) as pool:
        results = [response.json for response in pool.map(send, hosts * 3)]
    assert {(result["runId"], result["text"]) for result in results} == {
        (results[0]["runId"], "Hello.")
    }
    assert len(model.requests) == 1
    assert send(hosts[0], "customer-b").json["runId"] != results[0]["runId"]
    assert send(hosts[0], message="Other").json["code"] == "idempotency_mismatch"


def test_ask_waits_for_its_turn_but_not_for_a_person(make_host, model):
    host, hold = make_host(**Host.LIVE), Hold()
    host.add_refund()
    model.script([answer(call("refund", number=7, amount=1), hold=hold)])
    with host.user().events("POST", "/stream", {"message": "Refund"}) as stream:
        thread = stream.until("RUN_STARTED")["threadId"]
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(host.agora.ask, "Next", actor=USERS["customer"], thread_id=thread)
        wait_until(lambda: host.user().get(f"/threads/{thread}/queue").json["items"])
        hold.release()
        assert asked.result().status == "queued"
