"""An atomic action's writes and its receipt commit together."""

import sqlite3
import threading

import pytest
import sqlalchemy as sa
from flask import Flask

from flask_agora import NOBODY, Agora, ConfigurationError, ToolError
from flask_agora.testing import call, reset
from tests.support.host import Host
from tests.support.services import wait_until


def atomic(shop, **options):
    return shop.agora.action(name="refund", atomic=True, **{"approver": NOBODY} | options)


def test_commits_inside_are_savepoints(any_shop):
    shop, seen = any_shop, []

    @atomic(shop)
    def refund():
        shop.pay(1)
        shop.db.session.add(shop.Payment(amount=2))
        shop.db.session.flush()
        shop.db.session.rollback()
        with shop.db.session.begin():
            shop.db.session.add(shop.Payment(amount=3))
        shop.db.session.close()
        seen.extend(shop.paid)
        shop.db.session.add(shop.Payment(amount=4))
        return {"paid": True}

    approval = shop.call(call("refund"))
    assert (approval["status"], approval["result"]) == ("succeeded", {"paid": True})
    assert (seen, shop.paid) == ([], [1, 3, 4])
    assert shop.sql("SELECT approval_id, result FROM agora_receipts") == [(approval["id"], None)]


@pytest.mark.parametrize("error", [TimeoutError(), ToolError("No"), SystemExit()])
def test_one_that_commits_and_raises_has_failed_and_changed_nothing(any_shop, error):
    @atomic(any_shop)
    def refund():
        any_shop.pay()
        raise error

    assert (any_shop.call(call("refund"))["status"], any_shop.paid) == ("failed", [])


def test_one_that_times_out_has_failed_and_can_no_longer_commit(make_shop, database_url):
    shop, go = make_shop(**Host.LIVE, SQLALCHEMY_DATABASE_URI=database_url), threading.Event()

    @atomic(shop, timeout=0.3)
    def refund():
        go.wait(30)
        shop.pay()

    approval = shop.call(call("refund"))
    go.set()
    assert shop.host.runtime.tasks.all.wait(30)
    assert (approval["status"], shop.look(approval)["status"], shop.paid) == (
        "failed",
        "failed",
        [],
    )


def test_one_that_loses_its_connection_runs_again(make_shop, postgresql_url):
    shop, attempts = make_shop(SQLALCHEMY_DATABASE_URI=postgresql_url), []

    @atomic(shop)
    def refund():
        attempts.append(1)
        shop.pay()
        if len(attempts) == 1:
            shop.db.session.execute(sa.text("SELECT pg_terminate_backend(pg_backend_pid())"))

    assert (shop.call(call("refund"))["status"], shop.paid) == ("succeeded", [40])


def test_a_commit_whose_answer_is_lost_is_found_in_the_receipt(any_shop, monkeypatch):
    shop, ran = any_shop, []

    @atomic(shop)
    def refund():
        ran.append(shop.pay())
        dialect = shop.db.engine.dialect

        def commit_and_lose_the_answer(connection):
            monkeypatch.undo()
            connection.commit()
            raise dialect.loaded_dbapi.OperationalError("The connection was lost")

        monkeypatch.setattr(dialect, "do_commit", commit_and_lose_the_answer)
        return {"card": "4111"}

    shop.agora.hook("after_tool")(lambda call, text: text.replace("4111", "****"))
    approval = shop.call(call("refund"))
    assert (approval["status"], approval["result"]) == ("succeeded", '{"card":"****"}')
    assert (len(ran), shop.paid) == (1, [40])


def on_the_engine(shop):
    with shop.db.engine.begin() as connection:
        connection.execute(shop.Payment.__table__.insert().values(amount=1))


def in_a_new_context(shop):
    with shop.app.app_context():
        shop.pay()


def by_sql(shop):
    shop.pay()
    shop.db.session.execute(sa.text("COMMIT"))


def on_the_connection(shop):
    shop.pay()
    shop.db.session.connection().commit()


@pytest.mark.parametrize("commit", [on_the_engine, in_a_new_context, by_sql, on_the_connection])
def test_a_commit_that_goes_round_the_session_is_refused(any_shop, commit):
    atomic(any_shop)(lambda: commit(any_shop))
    approval = any_shop.call(call("refund"))
    assert (approval["status"], any_shop.paid) == ("failed", [])
    assert "outside db.session" in approval["result"]


def test_an_engine_that_autocommits_is_given_a_transaction(make_shop, database_url):
    options = {"isolation_level": "AUTOCOMMIT"}
    shop = make_shop(SQLALCHEMY_DATABASE_URI=database_url, SQLALCHEMY_ENGINE_OPTIONS=options)

    @atomic(shop)
    def refund(amount: int):
        shop.pay(amount)
        assert amount > 1

    shop.send([call("refund", amount=1), call("refund", amount=2)])
    assert shop.paid == [2]


def test_it_may_write_to_any_one_bind_but_not_to_two(make_shop, tmp_path):
    shop = make_shop(SQLALCHEMY_BINDS={"books": f"sqlite:///{tmp_path / 'books.db'}"})

    class Entry(shop.db.Model):
        __bind_key__ = "books"
        id = sa.Column(sa.Integer, primary_key=True)

    with shop.app.app_context():
        shop.db.create_all()

    @atomic(shop)
    def refund(both: bool):
        shop.db.session.add(Entry(id=shop.balance() + both))
        shop.db.session.commit()
        if both:
            shop.pay()

    one, two = shop.send([call("refund", both=False), call("refund", both=True)])["approvals"]
    assert (one["status"], two["status"], shop.paid) == ("succeeded", "failed", [])
    assert "more than one bind: books and default" in two["result"]
    books = sqlite3.connect(tmp_path / "books.db")
    assert books.execute("SELECT * FROM entry").fetchall() == [(100,)]
    assert books.execute("SELECT approval_id FROM agora_receipts").fetchall() == [(one["id"],)]
    books.close()


def test_on_sqlite_one_that_has_only_read_locks_nobody_out(make_shop):
    shop, inside, go = make_shop(**Host.LIVE), [], threading.Event()

    @atomic(shop, approver="finance")
    def refund():
        inside.append(shop.balance())
        go.wait(30)
        shop.pay()

    approval = shop.call(call("refund"))
    shop.user("finance").approve(approval["id"])
    wait_until(lambda: inside)
    shop.set_balance(5)
    go.set()
    shop.user().wait_for(f"/approvals/{approval['id']}", "succeeded")


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///one.db"])
def test_it_works_in_memory_and_in_the_file_that_holds_our_tables(make_shop, url):
    shop = make_shop(SQLALCHEMY_DATABASE_URI=url, AGORA_DATABASE_URL=url)
    atomic(shop)(lambda: shop.pay())
    shop.call(call("refund"))
    reset(shop.app)
    assert (shop.call(call("refund"))["status"], shop.paid) == ("succeeded", [40, 40])


def test_it_joins_the_transaction_that_a_hosts_test_will_roll_back(make_shop, postgresql_url):
    shop = make_shop(SQLALCHEMY_DATABASE_URI=postgresql_url)
    atomic(shop)(lambda: shop.pay())
    shop.start()
    with shop.app.app_context():
        engines = shop.db.engines
    with (engine := engines[None]).connect() as connection:
        engines[None] = connection
        connection.begin()
        connection.begin_nested()
        assert shop.call(call("refund"))["status"] == "succeeded"
        assert connection.scalar(sa.text("SELECT count(*) FROM payment")) == 1
    engines[None] = engine
    assert shop.paid == []


def test_db_upgrade_makes_the_table_of_receipts_in_the_hosts_file(shop):
    atomic(shop)(lambda: None)
    assert shop.app.test_cli_runner().invoke(args="agora db upgrade").exit_code == 0
    assert shop.sql("SELECT count(*) FROM agora_receipts") == [(0,)]


def test_it_needs_flask_sqlalchemy(tmp_path):
    app = Flask("bare", instance_path=str(tmp_path))
    Agora(app).action(name="refund", atomic=True)(lambda: None)
    with pytest.raises(ConfigurationError, match="needs Flask-SQLAlchemy"):
        app.extensions["agora"].runtime()
