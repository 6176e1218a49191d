"""Hosts whose `get_id()` is not the user's primary key."""

from importlib import import_module

import pytest
from flask_login import UserMixin, login_user

from flask_agora import Actor
from flask_agora.runtime import get_runtime
from flask_agora.store import migrate
from tests.support.host import User as Client


def threads(client):
    return [each["id"] for each in client.get("/threads").json["items"]]


def as_before_the_upgrade(shop):
    """The rows are under the token, and nothing says whose that is."""
    store = get_runtime(shop.app).store
    before = import_module("flask_agora.store.migrations.versions.0004_logins").down_revision
    with store.write() as connection:
        connection.exec_driver_sql("DROP TABLE agora_logins")
        connection.exec_driver_sql(f"UPDATE agora_version SET version_num = '{before}'")
    migrate.upgrade(store)


def test_a_user_keeps_everything_after_a_password_change(make_shop, database_url):
    shop = make_shop("token", url=database_url, AGORA_MEMORY=True)
    once = {"json": {"message": "Hi"}, "headers": {"Idempotency-Key": "once"}}
    first = shop.sign_in().post("/chat", **once).json
    file = shop.agora.upload("a.txt", b"Mine", actor=Actor("token-1"))
    shop.agora.memories.set("size", "42", actor=Actor("token-1"))
    shop.change(1, token="renewed")

    assert [each.text for each in shop.agora.memories.list(Actor("renewed"))] == ["42"]
    client = shop.sign_in()
    assert threads(client) == [first["threadId"]]
    assert client.post("/chat", **once).json["runId"] == first["runId"]
    assert client.get(f"/attachments/{file}").status_code == 200
    again = shop.agora.ask("More", actor=Actor("renewed"), thread_id=first["threadId"])
    assert again.status == "completed"
    assert threads(shop.sign_in(2)) == []


@pytest.mark.parametrize("first", ["a visit", "a sweep"])
def test_threads_stored_under_the_token_before_the_upgrade_stay(make_shop, database_url, first):
    shop = make_shop("token", url=database_url)
    id = shop.sign_in().chat()["threadId"]
    as_before_the_upgrade(shop)
    if first == "a visit":
        assert threads(shop.sign_in()) == [id]
    else:
        get_runtime(shop.app).sweeper.sweep()
    shop.change(1, token="renewed")
    assert threads(shop.sign_in()) == [id]


@pytest.mark.parametrize(("id", "seen"), [("id", "1"), ("token", "renewed")])
def test_a_waiting_action_runs_for_a_requester_who_has_not_come_back(make_shop, id, seen):
    shop = make_shop("token")
    shop.add_actor_loader(id)
    approval = shop.propose(shop.sign_in(), approver="finance")
    shop.change(1, token="renewed")
    assert shop.sign_in(2).approve(approval).json["status"] == "succeeded"
    assert shop.paid == [(seen, "renewed")]


def test_a_requester_confirms_their_own_action_after_a_password_change(make_shop):
    shop = make_shop("token")
    id = shop.propose(shop.sign_in())
    shop.change(1, token="renewed")
    client = shop.sign_in()
    assert [each["id"] for each in client.get("/approvals/mine").json["items"]] == [id]
    assert client.approve(id).json["status"] == "succeeded"


def test_a_new_token_does_not_let_a_requester_approve_for_a_role(make_shop):
    shop = make_shop("token")
    shop.add_actor_loader("token")
    id = shop.propose(shop.sign_in(2), approver="finance")
    shop.change(2, token="renewed")
    assert shop.sign_in(2).approve(id).status_code == 403


def test_an_email_stays_the_actors_id(make_shop):
    shop = make_shop("email")
    client = shop.sign_in()
    client.approve(shop.propose(client))
    assert shop.paid == [("user1@example.com", "user1@example.com")]
    assert shop.flask("erase", "--user", "user1@example.com", "--yes").exit_code == 0
    assert threads(client) == []


def test_whoever_takes_over_an_email_gets_none_of_its_threads(make_shop):
    shop = make_shop("email")
    shop.sign_in().chat()
    shop.change(1, email="moved@example.com")
    shop.change(2, email="user1@example.com")
    heir = shop.sign_in(2)
    assert threads(heir) == []
    own = heir.chat()["threadId"]
    assert threads(heir) == [own]
    assert shop.agora.erase(actor=Actor("user1@example.com")).deleted["threads"] == 1
    assert threads(heir) == []
    assert shop.agora.erase(actor=Actor(1)).deleted["threads"] == 1


def test_whoever_gets_a_deleted_users_primary_key_gets_none_of_their_threads(make_shop):
    shop = make_shop("token")
    shop.sign_in(2).chat()
    shop.remove(2)
    shop.add(2, email="new@example.com", token="new")
    assert threads(shop.sign_in(2)) == []


def test_users_who_are_in_no_table_keep_their_threads_too(shop):
    class Member(UserMixin):
        id, token = 5, "first"

        def get_id(self):
            return self.token

    shop.logins.user_loader(lambda token: Member() if token == Member.token else None)
    shop.app.get("/enter")(lambda: str(login_user(Member())))
    client = Client(shop.app, None)
    client.client.get("/enter")
    id = client.chat()["threadId"]
    Member.token = "second"
    client.client.get("/enter")
    assert threads(client) == [id]
    assert shop.agora.erase(actor=Actor(5)).deleted["threads"] == 1


@pytest.mark.parametrize("since", ["nothing", "an upgrade", "a new token", "a deletion"])
def test_a_user_is_exported_and_erased_by_their_primary_key(make_shop, since):
    shop = make_shop("token")
    shop.sign_in().chat("Quixotic")
    other = shop.sign_in(2).chat()["threadId"]
    {
        "nothing": lambda: None,
        "an upgrade": lambda: as_before_the_upgrade(shop),
        "a new token": lambda: shop.change(1, token="renewed"),
        "a deletion": lambda: shop.remove(1),
    }[since]()
    assert "Quixotic" in shop.flask("export", "--user", "1").stdout
    result = shop.flask("erase", "--user", "1", "--yes")
    assert (result.exit_code, "threads 1" in result.output) == (0, True)
    assert "token-1" not in shop.flask("export", "--user", "token-1").stdout
    assert threads(shop.sign_in(2)) == [other]


def test_an_erasure_that_skipped_a_thread_finds_its_user_again(make_shop):
    shop = make_shop("token")
    shop.propose(shop.sign_in())
    shop.remove(1)
    assert shop.flask("erase", "--user", "1", "--yes").exit_code == 3
    assert "threads 1" in shop.flask("erase", "--user", "1", "--yes", "--stop").output


def test_a_number_that_may_be_a_login_is_not_read_as_another_users_key(make_shop):
    shop = make_shop("token")
    shop.change(1, token="2")
    shop.change(2, token="3")
    shop.sign_in(1).chat()
    kept = shop.sign_in(2).chat()["threadId"]
    shop.remove(1)
    assert [shop.flask("erase", "--user", "2", "--yes").exit_code for _ in range(2)] == [0, 4]
    assert threads(shop.sign_in(2)) == [kept]


@pytest.mark.parametrize("command", [["erase", "--yes"], ["erase", "--dry-run"], ["export"]])
@pytest.mark.parametrize("whom", ["--user", "--tenant"])
def test_a_command_that_matches_nothing_says_so_each_time(shop, command, whom):
    shop.sign_in().chat()
    for _ in range(2):
        result = shop.flask(*command, whom, "9")
        assert (result.exit_code, "Nothing is stored" in result.stderr) == (4, True)


def test_python_is_told_when_nothing_matches(shop):
    shop.sign_in().chat()
    assert shop.agora.erase(actor=Actor(1)).matched
    with pytest.warns(UserWarning, match="Nothing is stored"):
        assert not shop.agora.erase(actor=Actor(1)).matched
    with pytest.warns(UserWarning, match="Nothing is stored"):
        assert list(shop.agora.export(actor=Actor(1))) == []
