"""A host with Flask-Login and a session of its own, and no loader written for us."""

from types import SimpleNamespace

import pytest
from flask import Flask, g, request, url_for
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_sqlalchemy import SQLAlchemy

from flask_agora import Agora, ToolError, current_actor, current_call, current_run
from flask_agora.testing import ScriptedModel, call, use_model
from tests.support.host import User


@pytest.fixture
def shop(tmp_path):
    app = Flask("shop", instance_path=str(tmp_path))
    app.config.update(TESTING=True, SECRET_KEY="test", SQLALCHEMY_DATABASE_URI="sqlite:///shop.db")
    db, agora = SQLAlchemy(app), Agora(app)

    class Person(UserMixin, db.Model):
        id = db.Column(db.Integer, primary_key=True)
        credit = db.Column(db.Integer, default=0)
        is_active = db.Column(db.Boolean, default=True)

    LoginManager(app).user_loader(lambda id: db.session.get(Person, int(id)))
    app.before_request(lambda: setattr(g, "greeted", True))
    app.get("/login", endpoint="login")(lambda: str(login_user(db.session.get(Person, 1))))
    with app.app_context():
        db.create_all()
        db.session.add(Person(id=1))
        db.session.commit()

    def credit():
        with app.app_context():
            return db.session.get(Person, 1).credit

    def disable():
        with app.app_context():
            db.session.get(Person, 1).is_active = False
            db.session.commit()

    def turn(*script, **options):
        use_model(app, ScriptedModel(script))
        return user.post("/chat", {"message": "Hi", "pageContext": {"order": 7}}, **options).json

    user = User(app, None)
    assert user.get("/threads").status_code == 401
    user.client.get("/login")
    return SimpleNamespace(
        app=app, agora=agora, db=db, user=user, credit=credit, disable=disable, turn=turn
    )


def test_a_tool_has_the_requester_the_base_url_and_the_language_but_no_cookies(shop):
    seen = {}

    @shop.agora.tool
    def look():
        seen.update(
            who=(current_user.id, current_actor.id),
            url=url_for("login", _external=True),
            language=request.accept_languages.best,
            leaked=(dict(request.cookies), g.get("greeted")),
            run=(current_run.id, current_run.page_context, current_call.name),
        )

    result = shop.turn(
        call("look"), "Ok", base_url="https://localhost/shop", headers={"Accept-Language": "pt-BR"}
    )
    assert seen == {
        "who": (1, "1"),
        "url": "https://localhost/shop/login",
        "language": "pt-BR",
        "leaked": ({}, None),
        "run": (result["runId"], {"order": 7}, "look"),
    }


@pytest.mark.parametrize(
    ("kind", "fails", "credit"), [("action", False, 5), ("action", True, 0), ("tool", False, 0)]
)
def test_only_an_action_that_returns_is_committed(shop, kind, fails, credit):
    @getattr(shop.agora, kind)
    def grant():
        current_user.credit += 5
        shop.db.session.flush()
        if fails:
            raise ToolError("No")

    for approval in shop.turn(call("grant"), "Ok")["approvals"]:
        shop.user.approve(approval["id"])
    assert shop.credit() == credit


def test_a_disabled_user_is_signed_out(shop):
    shop.disable()
    assert shop.user.get("/threads").status_code == 401


def test_a_host_on_sqlite_gets_a_separate_file_beside_its_own(shop, tmp_path):
    shop.turn("Ok")
    assert {"shop.db", "agora.db"} <= {path.name for path in tmp_path.iterdir()}
    with shop.app.app_context():
        assert shop.db.inspect(shop.db.engine).get_table_names() == ["person"]


def test_changes_that_the_host_has_not_yet_committed_survive_a_chat(shop):
    class Touch:
        def request(self, actor):
            current_user.credit = 9
            shop.db.session.flush()

    shop.agora.plugin(Touch())
    shop.app.after_request_funcs[None].append(lambda response: shop.db.session.commit() or response)
    shop.turn("Ok")
    assert shop.credit() == 9


def test_a_write_that_the_host_commits_at_teardown_survives_our_view(host):
    session, text = host.db.session, host.db.text
    with host.app.app_context():
        session.execute(text("CREATE TABLE visits (path TEXT)"))
        session.commit()

    @host.app.before_request
    def note_the_visit():
        session.execute(text("INSERT INTO visits VALUES ('here')"))

    host.app.teardown_request(lambda error: session.commit())
    assert host.user().get("/threads").status_code == 200
    with host.app.app_context():
        assert session.scalar(text("SELECT count(*) FROM visits")) == 1
