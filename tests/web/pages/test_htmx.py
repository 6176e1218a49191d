"""What htmx gets, as opposed to a browser that navigates."""

from urllib.parse import parse_qs, urlsplit

import pytest
from flask import Flask, Request, redirect, request
from flask_login import LoginManager, login_required
from playwright.sync_api import expect

from flask_agora import Agora
from tests.support.host import HTMX
from tests.support.model_server import call
from tests.web.pages.browsing import button

FROM_A_CHAT = HTMX | {"HX-Current-URL": "http://localhost/agent/?thread=1"}


def add_login(app):
    app.add_url_rule("/login", "login", lambda: "<h1>Sign in</h1>")
    manager = LoginManager(app)
    manager.login_view = "login"
    manager.user_loader(lambda id: None)
    return manager


def assert_goes_to_login(response):
    assert (response.status_code, response.json["code"]) == (401, "unauthenticated")
    login = urlsplit(response.headers["HX-Redirect"])
    assert (login.path, parse_qs(login.query)) == ("/login", {"next": ["/agent/?thread=1"]})
    assert "HX-Request" in response.vary


@pytest.mark.parametrize("path", ["/inbox", "/dashboard/approvals"])
@pytest.mark.parametrize(
    ("headers", "is_page"),
    [
        ({}, True),
        (HTMX, False),
        (HTMX | {"HX-Boosted": "true"}, True),
        (HTMX | {"HX-History-Restore-Request": "true"}, True),
    ],
)
def test_one_url_gives_the_page_or_its_changes(host, path, headers, is_page):
    response = host.user("admin").get(path, headers=headers)
    assert (response.status_code, "<html" in response.text) == (200, is_page)
    assert "HX-Request" in response.vary


def test_the_hosts_request_class_is_left_alone(host):
    assert host.app.request_class is Request


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/inbox?shown=1.pending-1"),
        ("GET", "/dashboard/health"),
        ("POST", "/ui/approvals/1/approve"),
        ("DELETE", "/threads/1"),
    ],
)
def test_an_expired_login_leads_to_the_login_view_and_back_to_the_open_page(host, method, path):
    add_login(host.app)
    assert_goes_to_login(host.user(None).open(method, path, headers=FROM_A_CHAT))


def test_so_does_a_redirect_by_the_hosts_decorator(sqlite_url):
    app = Flask(__name__)
    app.config.update(SECRET_KEY="test", AGORA_DATABASE_URL=sqlite_url)
    add_login(app)
    Agora(app, decorators=[login_required])
    assert_goes_to_login(app.test_client().post("/agent/ui/send", headers=FROM_A_CHAT))
    assert app.test_client().get("/agent/inbox").status_code == 302


@pytest.mark.parametrize("answer", [lambda: "<h1>Sign in</h1>", lambda: redirect("/sso")])
def test_a_login_with_no_next_parameter_is_reached_by_a_reload(host, answer):
    add_login(host.app).unauthorized_handler(answer)
    response = host.user(None).post("/ui/send", headers=FROM_A_CHAT)
    assert (response.status_code, response.headers["HX-Refresh"]) == (401, "true")


@pytest.mark.parametrize(("has_login", "headers"), [(True, {}), (False, FROM_A_CHAT)])
def test_another_client_or_a_host_with_no_login_view_gets_a_plain_401(host, has_login, headers):
    if has_login:
        add_login(host.app)
    response = host.user(None).post("/ui/send", headers=headers)
    assert response.status_code == 401
    assert not {"HX-Redirect", "HX-Refresh", "Location"} & set(response.headers.keys())


def test_a_browser_leaves_for_the_login_page_when_a_card_is_pressed_too_late(site, live, model):
    add_login(live.app)

    @live.app.before_request
    def expire_the_login():
        if request.path.endswith("/approve"):
            del request.environ["HTTP_X_USER"]

    ran = live.add_refund(approver="finance")
    model.script([call("refund", number=7, amount=5), "Asked."])
    live.user().chat("Refund")
    site.tolerated += ["401", "404"]  # The login page has no favicon.
    page = site.open("/inbox", "finance")
    button(page, "Approve").click()
    expect(page).to_have_url(f"{site.url}/login?next=%2Fagent%2Finbox")
    assert not ran
