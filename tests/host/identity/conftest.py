"""A host with Flask-Login and a table of users, which a test varies."""

import pytest
from flask import Flask, redirect, render_template_string, request
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_sqlalchemy import SQLAlchemy

from flask_agora import Actor, Agora, current_actor
from flask_agora.testing import ScriptedModel, call, use_model
from tests.support.host import User as Client


class Shop:
    """`login` names the column that `get_id()` returns. Users 1 and 2 exist."""

    def __init__(self, folder, login="id", url="sqlite:///shop.db", **config):
        self.app = app = Flask("shop", instance_path=str(folder))
        app.config.update(TESTING=True, SECRET_KEY="test", SQLALCHEMY_DATABASE_URI=url, **config)
        self.db = db = SQLAlchemy(app)
        self.agora, self.logins, self.paid = Agora(app), LoginManager(app), []
        self.logins.login_view = "login"

        class User(UserMixin, db.Model):
            id = db.Column(db.Integer, primary_key=True)
            email = db.Column(db.String(80))
            token = db.Column(db.String(80))
            role = db.Column(db.String(80))
            is_active = db.Column(db.Boolean, default=True)
            is_authenticated = True

            def get_id(self):
                return str(getattr(self, login))

        self.User = User

        @self.logins.user_loader
        def load_user(user_id):
            value = int(user_id) if login == "id" else user_id
            return User.query.filter_by(**{login: value}).first()

        self.load_user = load_user

        @app.get("/login", endpoint="login")
        def log_in():
            if "id" in request.args:
                login_user(db.session.get(User, int(request.args["id"])))
            return redirect("/agent/") if current_user.is_authenticated else "Sign in"

        @app.get("/")
        def home():
            return render_template_string("Home {{ agora_widget() }}")

        with app.app_context():
            db.create_all()
        self.add(1, role="customer")
        self.add(2, role="finance")

    def add(self, id, **columns):
        defaults = {"email": f"user{id}@example.com", "token": f"token-{id}"}
        with self.app.app_context():
            self.db.session.add(self.User(id=id, **defaults | columns))
            self.db.session.commit()

    def change(self, id, **columns):
        with self.app.app_context():
            self.User.query.filter_by(id=id).update(columns)
            self.db.session.commit()

    def remove(self, id):
        with self.app.app_context():
            self.User.query.filter_by(id=id).delete()
            self.db.session.commit()

    def add_actor_loader(self, id="id"):
        @self.agora.actor_loader
        def load_actor(user_id):
            user = self.load_user(user_id)
            return user and Actor(getattr(user, id), roles=[user.role])

    def sign_in(self, id=1):
        client = Client(self.app, None)
        client.client.get(f"/login?id={id}")
        return client

    def propose(self, client, **options):
        """Have the model ask for a payment. Returns the approval's id."""

        @self.agora.action(**options)
        def pay() -> None:
            """Pay."""
            self.paid.append((current_actor.id, current_user.get_id()))

        use_model(self.app, ScriptedModel([call("pay"), "Asked.", "Done."]))
        return client.chat("Pay")["approvals"][0]["id"]

    def flask(self, *arguments):
        return self.app.test_cli_runner().invoke(args=["agora", *arguments])

    def close(self):
        if runtime := self.app.extensions["agora"]._runtime:
            runtime.close()
        with self.app.app_context():
            self.db.engine.dispose()


@pytest.fixture
def make_shop(request, model, tmp_path):
    # A database is asked for first, so that it is dropped only after its shop has closed.
    for name in {"database_url", "postgresql_url"} & set(request.fixturenames):
        request.getfixturevalue(name)
    shops = []

    def make(login="id", **config):
        shops.append(Shop(tmp_path, login, **config))
        return shops[-1]

    yield make
    for shop in shops:
        shop.close()


@pytest.fixture
def shop(make_shop):
    return make_shop()
