import pytest

from flask_agora import ConfigurationError
from flask_agora.providers import AnthropicProvider

OWN = "claude-sonnet-4-6"
DEEP = {"id": "deep", "label": "Thorough", "model": AnthropicProvider("claude-o", effort="max")}


@pytest.fixture
def host(make_host):
    return make_host(AGORA_MODELS=["claude-haiku-4-5", DEEP])


def offered(user, query=""):
    return [item["id"] for item in user.get(f"/models{query}").json["items"]]


def asked(model):
    return [request["model"] for request in model.requests]


def test_the_list_starts_with_the_agents_own_model(host, make_host):
    assert host.user().get("/models").json == {
        "items": [
            {"id": OWN, "label": OWN, "isDefault": True},
            {"id": "claude-haiku-4-5", "label": "claude-haiku-4-5", "isDefault": False},
            {"id": "deep", "label": "Thorough", "isDefault": False},
        ],
        "nextCursor": None,
    }
    host.agora.agent("analyst", model="deep")
    assert offered(host.user(), "?agent=analyst") == ["deep", "claude-haiku-4-5"]
    assert host.user().get("/models?agent=nobody").status_code == 400
    assert offered(make_host().user()) == [OWN]


def test_a_model_on_a_send_lasts_one_turn_and_a_pin_until_it_is_removed(host, model):
    user = host.user()
    thread = user.chat(model="deep")["threadId"]
    assert model.requests[0]["output_config"] == {"effort": "max"}
    user.chat(threadId=thread)
    assert user.patch(f"/threads/{thread}", {"model": "deep"}).json["model"] == "deep"
    user.chat(threadId=thread)
    user.chat(threadId=thread, model=OWN)
    user.patch(f"/threads/{thread}", {"model": None})
    user.chat(threadId=thread)
    assert asked(model) == ["claude-o", OWN, "claude-o", OWN, OWN]


@pytest.mark.parametrize("id", ["claude-opus-5-6", "claude-o", "openai:gpt-5", "DEEP"])
def test_a_model_outside_the_list_is_refused_on_a_send_and_a_pin(host, model, id):
    user = host.user()
    thread = user.chat()["threadId"]
    assert user.chat(model=id, expect=400)["code"] == "model_not_allowed"
    assert user.patch(f"/threads/{thread}", {"model": id}).json["code"] == "model_not_allowed"
    assert asked(model) == [OWN]


def test_the_host_can_decide_by_actor_and_a_lapsed_pin_is_passed_over(host, model):
    lists = {"8": ["claude-haiku-4-5"], "20": []}
    host.agora.model_catalog(lambda actor, agent: lists.get(actor.id))
    assert offered(host.user("neighbour")) == ["claude-haiku-4-5"]
    host.user("neighbour").chat()
    host.user("neighbour").chat(model=OWN, expect=400)
    host.user("finance").chat(expect=403)
    thread = host.user().chat()["threadId"]
    host.user().patch(f"/threads/{thread}", {"model": "deep"})
    lists["7"] = ["claude-haiku-4-5", OWN]
    host.user().chat(threadId=thread)
    assert asked(model) == ["claude-haiku-4-5", OWN, OWN]


def test_mistakes_in_the_catalog_are_named(host, make_host):
    with pytest.raises(ConfigurationError, match="'claude-x' twice"):
        make_host(AGORA_MODELS=["claude-x", {"model": "claude-x"}]).user().chat()
    with pytest.raises(ConfigurationError, match="Did you mean 'label'"):
        make_host(AGORA_MODELS=[{"model": "claude-x", "lable": "X"}])
    host.agora.model_catalog(lambda actor, agent: "deep")
    with pytest.raises(ConfigurationError, match="list of ids"):
        host.user().chat()
