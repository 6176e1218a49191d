import itertools
import json

import pytest

from flask_agora import ALL_TENANTS, ConfigurationError, Refusal
from tests.support.messages_api import unmarked
from tests.support.model_server import call, thinking


@pytest.fixture
def host(make_host):
    return make_host(AGORA_MEMORY=True)


def facts(user):
    return [item["text"] for item in user.get("/memories").json["items"]]


def test_a_remembered_fact_is_known_in_the_next_thread(host, model):
    model.script([call("remember", key="Shoe size", fact="Wears 42."), "Noted.", "42."])
    host.user().chat("I wear 42")
    thread_id = host.user().chat("My size?")["threadId"]
    assert '"by": "agent", "fact": "Wears 42."' in model.requests[-1].text
    assert "Wears" not in json.dumps(host.user().messages(thread_id))
    [item] = host.user().get("/memories").json["items"]
    assert (item["key"], item["scope"], item["author"]) == ("shoe size", "actor", "agent")


@pytest.mark.parametrize("other", ["neighbour", "customer-b", "stray"])
def test_nobody_else_can_see_change_or_forget_it(host, model, other):
    mine = host.user().post("/memories", {"key": "size", "text": "Wears 42."}).json
    model.script(
        [
            [
                call("remember", key=mine["id"], fact=""),
                call("remember", key="size", fact=""),
                call("remember", key="size", fact="Wears 9.", scope="global"),
                call("remember", key="size", fact="Wears 50."),
            ],
            "Done.",
        ]
    )
    host.user(other).chat()
    assert "42." not in json.dumps(model.requests)
    assert host.user(other).delete(f"/memories/{mine['id']}").status_code == 404
    assert (facts(host.user()), facts(host.user(other))) == (["Wears 42."], ["Wears 50."])


def test_shared_memories_reach_their_tenant_or_everybody(host):
    host.agora.memories.set("hours", "Open at 9.", tenant="a")
    host.agora.memories.set("brand", "We sell shoes.", tenant=ALL_TENANTS)
    assert facts(host.user()) == ["Open at 9.", "We sell shoes."]
    assert facts(host.user("customer-b")) == facts(host.user("stray")) == ["We sell shoes."]
    with pytest.raises(TypeError, match="actor= or tenant="):
        host.agora.memories.set("lost", "For nobody.")


@pytest.mark.parametrize(
    ("name", "scope", "status"),
    [
        ("customer", "tenant", 403),
        ("admin", "tenant", 201),
        ("admin", "global", 403),
        ("stray", "tenant", 403),
        ("stray", "global", 403),
        ("root", "global", 201),
    ],
)
def test_only_governance_actors_write_shared_memories(host, name, scope, status):
    response = host.user(name).post("/memories", {"text": "Shared.", "scope": scope})
    assert response.status_code == status


def test_a_shared_memory_is_forgotten_only_by_one_who_governs_it(host):
    path = f"/memories/{host.agora.memories.set('hours', 'Open at 9.', tenant='a').id}"
    statuses = [
        host.user(name).delete(path).status_code for name in ("admin-b", "customer", "admin")
    ]
    assert statuses == [404, 403, 200]


def test_a_thread_is_told_when_a_memory_is_forgotten(host, model):
    user = host.user()
    memory = user.post("/memories", {"text": "Wears 42."}).json
    thread_id = user.chat()["threadId"]
    user.chat("Again", threadId=thread_id)
    assert model.requests[-1].text == "Again"
    user.delete(f"/memories/{memory['id']}")
    user.chat("And now", threadId=thread_id)
    assert model.requests[-1].text == "Memory: nothing is on file now.\nAnd now"


def test_caps_and_pins_are_explained_to_the_model(make_host, model):
    host = make_host(AGORA_MEMORY={"max_memories": 2, "max_chars": 10})
    host.agora.memories.set("vip", "Is a VIP.", actor=host.actors["customer"], pinned=True)
    pairs = [("vip", "No."), ("a", "x" * 11), ("a", "One"), ("b", "Two"), ("a", "Three")]
    model.script([[call("remember", key=key, fact=fact) for key, fact in pairs], "Done."])
    host.user().chat()
    for word, result in zip(
        ["pinned", "10 characters", "Remembered", "full", "Remembered"],
        model.requests[-1].results,
        strict=True,
    ):
        assert word in result
    assert facts(host.user()) == ["Is a VIP.", "Three"]
    with pytest.raises(Refusal, match="no such memory"):
        host.agora.memories.forget("b", actor=host.actors["customer"])


def test_visitors_get_no_memory_unless_it_is_allowed(make_host, model):
    host = make_host(AGORA_MEMORY=True, AGORA_ANONYMOUS=True)
    host.agora.memories.set("margin", "We keep 40%.", tenant=ALL_TENANTS)
    visitor = host.user(None)
    visitor.chat()
    assert (model.requests[0].text, model.requests[0].tools, facts(visitor)) == ("Hi", [], [])
    assert visitor.post("/memories", {"text": "Mine."}).status_code == 400


def test_memory_is_off_by_default(make_host):
    host = make_host()
    assert facts(host.user()) == []
    with pytest.raises(ConfigurationError, match="AGORA_MEMORY"):
        _ = host.agora.memories


def test_each_request_starts_with_the_one_before(make_host, model):
    host = make_host(AGORA_MEMORY=True, AGORA_TIMESTAMPS=True)
    skill = {"name": "returns", "description": "Returns.", "instructions": "Be kind."}
    host.agora.skill_provider(lambda actor: [skill])
    host.agora.context_provider(lambda actor: f"Requests so far: {len(model.requests)}")

    def reply(request):
        if request.results:
            return [thinking("So"), "Done."]
        fact = call("remember", key=f"k{len(model.requests) % 3}", fact=f"{len(model.requests)}")
        return [thinking("Hm"), fact, call("skill", name="returns")]

    model.script(reply)
    user = host.user()
    thread_id = user.chat()["threadId"]
    for turn in range(5):
        if turn == 3:
            user.delete(f"/memories/{user.get('/memories').json['items'][0]['id']}")
        user.chat(f"Turn {turn}", threadId=thread_id)
    prompts = [
        json.dumps(
            [request["tools"], request.system]
            + [[message["role"], unmarked(message["content"])] for message in request["messages"]]
        )
        for request in model.requests
    ]
    for earlier, later in itertools.pairwise(prompts):
        assert later.startswith(earlier[:-1])
    assert len(model.requests[-1].blocks("thinking")) == 11
