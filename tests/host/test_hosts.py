"""Apps of the usual shapes work with no change."""

import re
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.autogenerate.api import AutogenContext
from alembic.migration import MigrationContext
from flask import Flask
from flask_login import LoginManager, UserMixin, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect

from flask_agora import Actor, Agora, ConfigurationError, current_actor
from flask_agora.testing import reset
from tests.faults.deployment import Deployment, text_of
from tests.support.model_server import Hold, answer, call
from tests.support.services import Gunicorn, WebServer, environment, free_port, wait_until


class User(UserMixin):
    def __init__(self, id):
        self.id = id


@pytest.fixture
def new_app(model, tmp_path):
    """`new_app(name, **config)`: an app with Flask-Login, and as yet no Agora."""
    apps = []

    def new_app(name="shop", **config):
        app = Flask(name, instance_path=str(tmp_path / name))
        app.config.update(TESTING=True, SECRET_KEY="test", **config)
        LoginManager(app).user_loader(User)
        app.add_url_rule("/login/<id>", "login", lambda id: str(login_user(User(id))))
        apps.append(app)
        return app

    yield new_app
    for app in apps:
        app.extensions["agora"].runtime().close()


def signed_in(app, id="7"):
    client = app.test_client()
    client.get(f"/login/{id}")
    return client


def chat(client, **options):
    return client.post("/agent/chat", json={"message": "Hi"}, **options)


@pytest.mark.parametrize("order", [(CSRFProtect, Agora), (Agora, CSRFProtect)], ids=["1st", "2nd"])
def test_csrf_protect_guards_the_hosts_forms_and_lets_ours_through(new_app, order):
    app = new_app()
    app.add_url_rule("/form", "form", lambda: "Saved", methods=["POST"])
    for extension in order:
        extension(app)
    client = signed_in(app)
    assert chat(client).status_code == 200
    assert chat(client, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert client.post("/form").status_code == 400


def test_one_agora_serves_each_app_of_a_factory_from_its_own_database(new_app, model):
    agora, db = Agora(), SQLAlchemy()

    @agora.tool
    def where() -> str:
        """Say which database this is."""
        return f"{current_actor.id} in {db.engine.url.database}"

    def create_app(name):
        app = new_app(name, SQLALCHEMY_DATABASE_URI=f"sqlite:///{name}.db")
        agora.init_app(app)
        db.init_app(app)  # After us, which must not matter.
        return app

    model.script(lambda request: request.results[0] if request.results else call("where"))
    north, south = create_app("north"), create_app("south")
    for app in (north, south):
        assert re.fullmatch(f"7 in .*/{app.name}.db", chat(signed_in(app)).json["text"])
        assert len(signed_in(app).get("/agent/threads").json["items"]) == 1
    with south.app_context():
        assert agora.ask("Hi", actor=Actor("7")).text.endswith("south.db")
    with pytest.raises(ConfigurationError, match="app_context"):
        agora.ask("Hi", actor=Actor("7"))


def test_two_apps_with_an_agora_each_share_no_tools_or_config(new_app, model):
    first, second = new_app("first"), new_app("second", AGORA_URL_PREFIX="/help")

    @Agora(first).tool
    def hours() -> str:
        """Opening hours."""

    Agora(second)
    assert chat(signed_in(first)).status_code == 200
    assert signed_in(second).post("/help/chat", json={"message": "Hi"}).status_code == 200
    assert [request.tools for request in model.requests] == [["hours"], []]
    assert chat(signed_in(second)).status_code == 404


def test_an_action_writes_to_a_database_in_memory_and_nothing_is_left_on_disk(
    new_app, model, tmp_path
):
    app = new_app(SQLALCHEMY_DATABASE_URI="sqlite://")
    db, agora = SQLAlchemy(app), Agora(app)
    notes = db.Table("notes", db.Column("text", db.Text))
    with app.app_context():
        db.create_all()

    @agora.action
    def note(text: str) -> None:
        """Keep a note."""
        db.session.execute(notes.insert().values(text=text))

    model.script([call("note", text="Milk"), "Noted."])
    client = signed_in(app)
    [approval] = chat(client).json["approvals"]
    client.post(f"/agent/approvals/{approval['id']}/approve", json={})
    with app.app_context():
        assert db.session.scalars(notes.select()).all() == ["Milk"]
    assert not list(tmp_path.rglob("*.db"))


MIGRATING_HOST = """
import os

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_agora import Agora

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = app.config["AGORA_DATABASE_URL"] = os.environ["URL"]
db = SQLAlchemy(app)
Agora(app)
db.Table("agora_of_the_host", db.Column("id", db.Integer, primary_key=True))

from flask_migrate import Migrate  # Only now, so Alembic was not loaded when we were.

Migrate(app, db)

if __name__ == "__main__":
    for command in ("agora db upgrade", "db init", "db migrate", "db upgrade", "db migrate"):
        result = app.test_cli_runner().invoke(args=command)
        assert result.exit_code == 0, (command, result.output, result.exception)
        assert "removed table" not in result.output
"""


def test_flask_migrate_proposes_the_hosts_tables_and_nothing_about_ours(database_url, tmp_path):
    (tmp_path / "app.py").write_text(MIGRATING_HOST)
    env = environment({"URL": database_url})
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, env=env, check=True)
    [script] = tmp_path.glob("migrations/versions/*.py")
    operations = re.findall(r"op\.(\w+)\(\W*(\w+)", script.read_text())
    assert operations == [(step, "agora_of_the_host") for step in ("create_table", "drop_table")]


def test_flask_run_streams_and_executes_a_proposal(model, tmp_path, sqlite_url):
    hold, port = Hold(), free_port()
    model.script([call("propose", order=7), answer("Asked finance.", hold=hold, after=1)])
    with Deployment(tmp_path, model, sqlite_url, AGORA_LEASE_SECONDS=30) as shop:
        command = [sys.executable, "-m", "flask", "run", "--port", port]
        web = shop.add(WebServer(command, port, env=shop.env()))
        with shop.user(web).say() as stream:
            stream.until("TEXT_MESSAGE_CONTENT")
            hold.release()
            list(stream)
        assert text_of(stream.seen) == "Asked finance."
        finance = shop.user(web, "finance")
        [approval] = finance.get("/approvals/mine").json()["items"]
        finance.approve(approval["id"])
        assert finance.wait_for(f"/approvals/{approval['id']}", "succeeded")["result"] == "Paid 7"


WATCHED_HOST = """
import sys

from flask import Flask

from flask_agora import Agora

app = Flask(__name__)
Agora(app)
at_start = "anthropic" in sys.modules
app.get("/")(lambda: {"at_start": at_start, "now": "anthropic" in sys.modules})
"""


@pytest.mark.parametrize(("worker_class", "at_start"), [("gevent", True), ("gthread", False)])
def test_a_server_imports_the_sdk_before_any_turn(model, start, tmp_path, worker_class, at_start):
    (tmp_path / "app.py").write_text(WATCHED_HOST)
    web = start(Gunicorn("app:app", worker_class=worker_class, cwd=tmp_path, env=model.env))
    with web.client() as client:
        assert client.get("/").json()["at_start"] == at_start
        wait_until(lambda: client.get("/").json()["now"])
    assert not model.requests


def test_clients_keep_their_own_users_while_a_test_holds_an_app_context(new_app):
    app = new_app()
    Agora(app)
    with app.app_context():
        first, second = signed_in(app, "7"), signed_in(app, "8")
        chat(first)
        counts = [len(each.get("/agent/threads").json["items"]) for each in (first, second)]
    assert counts == [1, 0]


def test_reset_refuses_an_app_that_is_not_under_test(new_app):
    app = new_app()
    Agora(app)
    chat(signed_in(app))
    app.testing = False
    with pytest.raises(ConfigurationError, match="TESTING"):
        reset(app)
    assert len(signed_in(app).get("/agent/threads").json["items"]) == 1


@pytest.mark.parametrize("private_list", [True, False], ids=["filtered", "taken out"])
def test_alembic_with_include_schemas_leaves_the_vectors_alone(
    make_host, postgresql_url, monkeypatch, private_list
):
    host = make_host(SQLALCHEMY_DATABASE_URI=postgresql_url)
    if not private_list:
        monkeypatch.setattr(AutogenContext, "run_name_filters", lambda *_: True)
    with host.runtime.store.write() as connection:
        for schema in ("agora_vectors", "reports"):
            connection.exec_driver_sql(f"CREATE SCHEMA {schema} CREATE TABLE vectors (id int)")
        context = MigrationContext.configure(connection, opts={"include_schemas": True})
        changes = compare_metadata(context, host.db.metadata)
    assert [(kind, table.schema) for kind, table in changes] == [("remove_table", "reports")]
