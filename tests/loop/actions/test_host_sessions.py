"""Nothing commits unapproved, and nothing that the host wrote is rolled back."""

import contextlib

import pytest
import sqlalchemy as sa
from flask_login import LoginManager

from flask_agora import NOBODY, ToolError
from flask_agora.testing import call

INSERT = "INSERT INTO payment (amount) VALUES (40)"


def by_orm(shop):
    shop.pay()


def by_sql(shop):
    shop.db.session.execute(sa.text(f"-- A comment\n{INSERT}"))
    shop.db.session.commit()


def on_the_engine(shop):
    with shop.db.engine.begin() as connection:
        connection.execute(sa.text(INSERT))


def autocommitted(shop):
    with shop.db.engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT").execute(sa.text(INSERT))


def swallowed(shop):
    with contextlib.suppress(Exception):
        shop.pay()
    return "Saved"


def test_a_read_that_commits_changes_is_refused_with_the_fix(any_shop):
    writers = [by_orm, by_sql, on_the_engine, autocommitted, swallowed]
    any_shop.agora.tool(name="read")(lambda n: writers[n](any_shop))
    any_shop.send(*(call("read", n=n) for n in range(len(writers))))
    assert any_shop.paid == []
    assert ["commits=True" in text for text in any_shop.told] == [True] * len(writers)


@pytest.mark.parametrize("option", ["check", "preview", "approver", "policy"])
def test_what_runs_before_approval_cannot_commit(shop, option):
    def careless(*_):
        shop.pay()

    if option == "policy":
        shop.agora.approval_policy(careless)
    shop.host.add_refund(**{} if option == "policy" else {option: lambda: careless()})
    assert (shop.refund(), shop.paid) == (None, [])
    assert "move them into the action" in shop.told[-1]


def test_a_read_may_commit_nothing_and_with_commits_it_may_commit_changes(any_shop):
    shop = any_shop
    shop.agora.tool(name="look")(lambda: (shop.balance(), shop.db.session.commit())[0])
    shop.agora.tool(name="refresh", commits=True)(lambda: shop.pay())
    shop.send(call("look"), call("refresh"))
    assert (shop.told, shop.paid) == (["100", "Done."], [40])


def test_a_host_that_commits_at_teardown_does_not_commit_a_reads_writes(shop):
    def write():
        shop.db.session.add(shop.Payment(amount=1))

    shop.app.teardown_request(lambda error: shop.db.session.commit())
    shop.agora.tool(write)
    shop.host.add_refund(check=write)
    shop.send([call("write"), call("refund", number=1, amount=1)])
    assert shop.paid == []


@pytest.fixture
def with_function(make_shop, postgresql_url):
    shop = make_shop(SQLALCHEMY_DATABASE_URI=postgresql_url)
    shop.sql(f"CREATE FUNCTION pay() RETURNS void AS '{INSERT}' LANGUAGE sql")
    return shop


WRITING_QUERIES = ["SELECT pay()", f"WITH new AS ({INSERT} RETURNING id) SELECT * FROM new"]


@pytest.mark.parametrize("query", WRITING_QUERIES)
def test_a_read_cannot_commit_a_query_that_writes(with_function, query):
    shop = with_function

    @shop.agora.tool
    def read():
        shop.db.session.execute(sa.text(query))
        shop.db.session.commit()

    shop.send(call("read"))
    assert shop.paid == []


def commit_after_requests(shop):
    shop.app.after_request(lambda response: shop.db.session.commit() or response)


def test_what_the_host_writes_before_a_request_is_kept_on_every_route(any_shop):
    shop = any_shop
    shop.app.before_request(lambda: shop.db.session.execute(sa.text(INSERT)) and None)
    commit_after_requests(shop)
    run = shop.send()
    shop.user().stream()
    shop.user().get(f"/runs/{run['runId']}/stream").close()
    shop.user().post(f"/runs/{run['runId']}/cancel")
    shop.user().post("/attachments", data={})
    assert shop.paid == [40] * 5


@pytest.mark.parametrize("query", [INSERT, *WRITING_QUERIES])
def test_what_a_hook_or_a_loader_writes_during_a_request_is_kept(with_function, query):
    shop = with_function
    shop.agora.hook("request")(lambda actor: shop.db.session.execute(sa.text(query)) and None)
    commit_after_requests(shop)
    shop.send()
    assert shop.paid == [40]


def test_what_the_host_does_not_commit_we_do_not(shop):
    shop.app.before_request(lambda: shop.db.session.execute(sa.text(INSERT)) and None)
    shop.send()
    assert shop.paid == []


def in_a_savepoint(shop):
    with shop.db.session.begin_nested():
        shop.db.session.add(shop.Payment(amount=40))


def after_a_with_clause(shop):
    insert = "WITH new AS (SELECT 40) INSERT INTO payment (amount) SELECT * FROM new"
    shop.db.session.execute(sa.text(insert))


@pytest.mark.parametrize("write", [in_a_savepoint, after_a_with_clause])
def test_sqlite_commits_nothing_by_itself(shop, write):
    def refuse():
        write(shop)
        raise ToolError("No.")

    shop.agora.tool(name="read")(lambda: write(shop))
    shop.agora.action(name="refuse", approver=NOBODY)(refuse)
    shop.agora.action(name="act", approver=NOBODY)(lambda: write(shop))
    assert shop.call([call("read"), call("refuse")])["status"] == "failed"
    assert shop.paid == []
    assert (shop.call(call("act"))["status"], shop.paid) == ("succeeded", [40])


def test_an_action_can_begin_its_own_transaction_after_the_user_was_loaded(shop):
    LoginManager(shop.app).user_loader(lambda id: shop.db.session.get(shop.Order, int(id)))

    @shop.agora.action(approver=NOBODY)
    def pay():
        with shop.db.session.begin():
            shop.db.session.add(shop.Payment(amount=40))

    assert (shop.call(call("pay"))["status"], shop.paid) == ("succeeded", [40])
