import json

from tests.support.model_server import call
from tests.support.processes import wait_until
from tests.support.servers import RqWorker

SMALL = {"max_messages": 4, "keep": 0.5}


def test_a_bare_rq_worker_makes_the_summary(make_host, model, sqlite_url, redis_url, start):
    model.script(["One.", "Two.", "Three.", "From the worker.", "Four."])
    host = make_host(
        AGORA_EAGER=False,
        AGORA_DATABASE_URL=sqlite_url,
        AGORA_REDIS_URL=redis_url,
        AGORA_COMPACTION=SMALL,
    )
    thread_id = None
    for _ in range(3):
        thread_id = host.user().chat(threadId=thread_id)["threadId"]
    env = {"DATABASE_URL": sqlite_url, "REDIS_URL": redis_url, **model.env}
    start(RqWorker("tests.features.compaction.worker_app:app", redis_url, env=env))
    wait_until(lambda: host.rows("threads")[0]["history_from"])
    assert host.user().chat(threadId=thread_id)["text"] == "Four."
    assert "From the worker." in json.dumps(model.requests[-1])


def test_summaries_memories_and_placeholders_work_on_every_database(make_host, model, database_url):
    host = make_host(
        AGORA_DATABASE_URL=database_url,
        AGORA_COMPACTION=SMALL,
        AGORA_MEMORY=True,
        AGORA_GUARDRAILS=[{"detect": "email", "reveal": True}],
    )

    def reply(request):
        placeholder = request.text.split()[-1]
        facts = [call("remember", key="émail\0", fact=fact) for fact in ("None", placeholder)]
        return "Noted." if request.results else facts

    model.script(reply)
    user = host.user()
    thread_id = user.chat("I am ana@example.com")["threadId"]
    [memory] = user.get("/memories").json["items"]
    model.script([memory["text"], "Summary\0.", "Bye."])
    assert user.chat(threadId=thread_id)["text"] == "ana@example.com"
    user.chat(threadId=user.post(f"/threads/{thread_id}/fork").json["id"])
    assert "Summary" in json.dumps(model.requests[-1])
    host.sweep()
    assert user.delete(f"/memories/{memory['id']}").status_code == 200
