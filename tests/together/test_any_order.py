"""A model and a user who do things at random, in the background, with every feature on."""

import random

import pytest

from flask_agora import current_call
from tests.support.host import Host
from tests.support.model_server import call
from tests.support.processes import wait_until
from tests.together.test_redaction import CARD, FORM, assert_nowhere


def random_model(seed):
    chance = random.Random(seed)

    def reply(request):
        calls = [
            call("confirmed", n=chance.random()),
            call("proposed", n=chance.random()),
            call("ask", **FORM),
            call("ask_billing", task=CARD),
            call("start_billing", task="Go"),
            call("remember", key="k", fact="A fact."),
            call("show_ui", type="Text", props={"text": CARD}),
        ]
        is_done = not request.tools or "tool_choice" in request or chance.random() < 0.45
        return "Done." if is_done else chance.sample(calls, chance.randint(1, 3))

    return reply


def act(host, chance, thread_id):
    user, decider = host.user(), host.user(chance.choice(["customer", "finance"]))
    send = {"message": chance.choice(["yes", "no", f"Use {CARD}"]), "threadId": thread_id}
    moves = [(user, "/chat", send), (user, "/chat", {"threadId": thread_id, "regenerate": True})]
    moves.append((user, f"/threads/{thread_id}/fork", {}))
    for approval in decider.get("/approvals/mine").json["items"][:2]:
        moves += [(decider, f"/approvals/{approval['id']}/approve", {})] * 2
        moves.append((decider, f"/approvals/{approval['id']}/reject", {"reason": CARD}))
    if run_id := user.get(f"/threads/{thread_id}").json["activeRunId"]:
        moves.append((user, f"/runs/{run_id}/cancel", {}))
        for question in user.get(f"/runs/{run_id}").json["questions"]:
            moves.append((user, f"/questions/{question['id']}/answer", {"answers": {"card": CARD}}))
    who, path, body = chance.choice(moves)
    response = who.post(path, body)
    assert response.status_code < 500, response.text
    return response.json["id"] if path.endswith("/fork") else thread_id


@pytest.mark.parametrize("seed", range(3))
def test_each_approved_action_runs_once_and_every_thread_can_be_sent(make_full, model, seed):
    config = Host.LIVE | {"AGORA_LEASE_SECONDS": 30, "AGORA_COMPACTION": {"max_messages": 5}}
    host, chance, ran = make_full(**config), random.Random(seed), []

    def action(n: float):
        ran.append(current_call.idempotency_key)

    host.agora.action(name="confirmed")(action)
    host.agora.action(name="proposed", approver="finance")(action)
    model.script(random_model(seed))
    thread_id = host.user().chat()["threadId"]
    for _ in range(25):
        thread_id = act(host, chance, thread_id)

    def is_idle():
        rows = host.rows("runs") + host.rows("approvals")
        return not any(row["status"] in ("running", "approved", "executing") for row in rows)

    wait_until(is_idle)
    model.script(lambda request: "Done.")
    for thread in host.user().get("/threads").json["items"]:
        last = host.user().post("/chat", {"message": "Well?", "threadId": thread["id"]}).json
        assert host.user().wait_for(f"/runs/{last['runId']}", "completed")
    wait_until(is_idle)
    assert not [row["error_message"] for row in host.rows("runs") if row["error_code"]]
    executed = [row for row in host.rows("approvals") if row["attempts"]]
    assert sorted(ran) == sorted(row["id"] for row in executed)
    assert all(row["decided_by"] for row in executed)
    assert_nowhere(host, model)
