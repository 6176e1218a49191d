import pytest
from flask import request

from flask_agora import Actor, Refusal
from flask_agora.testing import ScriptedModel, call, use_model
from tests.support.host import User as Client


def by_header(shop, name):
    shop.agora.identity_loader(lambda: request.headers.get("X-User"))
    return Client(shop.app, name)


@pytest.mark.parametrize("login", ["id", "token"])
def test_nothing_runs_for_a_requester_who_has_become_inactive(make_shop, login):
    shop = make_shop(login)
    shop.add_actor_loader()
    id = shop.propose(shop.sign_in(), approver="finance")
    shop.change(1, is_active=False)
    assert shop.sign_in(2).approve(id).json["status"] != "succeeded"
    assert shop.paid == []


def test_nothing_runs_when_only_the_user_loader_leaves_inactive_users_out(shop):
    shop.add_actor_loader()
    shop.logins.user_loader(lambda id: shop.User.query.filter_by(id=id, is_active=True).first())
    id = shop.propose(shop.sign_in(), approver="finance")
    shop.change(1, is_active=False)
    shop.sign_in(2).approve(id)
    assert shop.paid == []


def test_nothing_runs_for_a_deleted_user_whom_the_actor_loader_never_looks_up(shop):
    shop.agora.actor_loader(lambda id: Actor(id, roles=["finance"]))
    id = shop.propose(shop.sign_in(), approver="finance")
    shop.remove(1)
    shop.sign_in(2).approve(id)
    assert shop.paid == []


@pytest.mark.parametrize("login", ["id", "token"])
def test_an_inactive_user_can_neither_decide_nor_ask_over_http_or_from_code(make_shop, login):
    shop = make_shop(login)
    shop.add_actor_loader()
    id, finance = shop.propose(shop.sign_in(), approver="finance"), shop.sign_in(2)
    shop.change(2, is_active=False)
    assert finance.approve(id).status_code == 401
    actor = Actor(2, roles=["finance"])
    for attempt in (shop.agora.approve, shop.agora.reject, shop.agora.ask):
        with pytest.raises(Refusal, match="no access"):
            attempt(id, actor=actor)
    shop.change(2, is_active=True)
    assert shop.agora.approve(id, actor=actor)["status"] == "succeeded"


def test_an_inactive_user_is_refused_behind_an_identity_loader_too(shop):
    shop.add_actor_loader()
    client = by_header(shop, "1")
    client.chat()
    shop.change(1, is_active=False)
    client.chat(expect=401)


def test_an_id_that_flask_login_cannot_read_is_the_actor_loaders_alone(make_shop, database_url):
    shop = make_shop(url=database_url)
    query = shop.db.text("SELECT 1 WHERE 1 = CAST(:id AS DECIMAL) AND 1 = 0")
    shop.logins.user_loader(lambda id: shop.db.session.scalar(query, {"id": id}) or int(id))

    @shop.agora.actor_loader
    def load_actor(key):
        return Actor(key, name=shop.db.session.get(shop.User, 1).email)

    @shop.agora.tool
    def count() -> int:
        """Count the users."""
        return shop.User.query.count()

    use_model(shop.app, ScriptedModel([call("count"), "Two."]))
    client = by_header(shop, "api-key")
    result = client.chat()
    assert result["text"] == "Two."
    assert "2" in [each.get("content") for each in client.messages(result["threadId"])]


def test_a_user_loader_that_fails_lets_nothing_run(shop):
    shop.add_actor_loader()
    id = shop.propose(shop.sign_in(), approver="finance")

    @shop.logins.user_loader
    def load_user(user_id):
        if user_id == "1":
            raise ConnectionError("The directory is down.")
        return shop.load_user(user_id)

    shop.sign_in(2).approve(id)
    assert shop.paid == []


@pytest.mark.parametrize(
    ("members", "status"),
    [({}, 200), ({"is_active": lambda self: False}, 401), ({"is_active": lambda self: True}, 200)],
)
def test_is_active_may_be_missing_or_a_method(shop, members, status):
    shop.logins.user_loader(lambda id: type("Account", (), members)())
    shop.agora.actor_loader(Actor)
    by_header(shop, "9").chat(expect=status)
