"""The pages over plain HTTP."""

import json
import re

import pytest
from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.mofile import write_mo
from flask import render_template_string, request
from flask_babel import Babel
from flask_login import LoginManager

from flask_agora import Persona
from tests.support.host import HTMX
from tests.support.model_server import call
from tests.support.processes import ROOT

BROWSER = {"Accept": "text/html"}


def first_update(user, thread_id, **options):
    with user.get(f"/ui/threads/{thread_id}/live", **options) as response:
        return json.loads(next(iter(response.response)).removeprefix(b"data:"))


def propose(host, model, **arguments):
    model.script([call("refund", **{"number": 7, "amount": 5} | arguments), "Asked."])
    return host.user().chat("Refund")["approvals"][0]["id"]


@pytest.mark.parametrize("path", ["/", "/inbox"])
def test_a_page_forbids_inline_code_and_framing_and_its_files_are_served(host, path):
    response = host.user().get(path)
    policy = response.headers["Content-Security-Policy"]
    assert "frame-ancestors 'self'" in policy
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    files = re.findall(r'(?:src|href)="/agent(/static/[^"]+)"', response.text)
    assert "/static/vendor/htmx.min.js" in files
    for file in files:
        with host.user(None).get(file) as served:
            assert served.status_code == 200


def test_only_a_search_form_can_put_its_fields_in_the_address():
    pages = "".join(path.read_text() for path in (ROOT / "templates").rglob("*.html"))
    forms = re.findall(r"<form\b.*", pages)
    assert forms
    assert [form for form in forms if not re.search('method="dialog"|role="search"', form)] == []


def test_a_signed_out_browser_goes_to_the_hosts_login_view(host):
    host.app.add_url_rule("/login", "login", lambda: "")
    LoginManager(host.app).login_view = "login"
    assert host.user(None).get("/inbox").location == "/login?next=%2Fagent%2Finbox"


@pytest.mark.parametrize("other", ["neighbour", "customer-b", "admin"])
def test_somebody_elses_chat_is_not_found(host, other):
    id = host.user().chat("A secret")["threadId"]
    user = host.user(other)
    shown = user.get(f"/?thread={id}", headers=BROWSER)
    assert (shown.status_code, shown.mimetype) == (404, "text/html")
    assert user.get(f"/?thread={id}").json["code"] == "not_found"
    assert user.get(f"/ui/threads/{id}/live").status_code == 404
    assert user.post("/ui/send", {"message": "Hi", "threadId": id}).status_code == 404
    resumed = user.get(f"/?resume={id}")
    assert resumed.status_code == 200
    assert "A secret" not in resumed.text


def test_a_page_that_is_up_to_date_is_not_drawn_again(host, model):
    host.add_refund(approver="finance")
    id, user = propose(host, model), host.user()
    thread = host.rows("threads")[0]["id"]
    [revision] = re.findall(
        r'data-live="[^"]+" data-revision="(\w+)"', user.get(f"/?thread={thread}").text
    )
    shown = {"revision": revision}
    assert first_update(user, thread, query_string=shown) == shown
    host.user("finance").approve(id)
    changed = first_update(user, thread, query_string=shown)
    assert "Refunded 5" in changed["html"][f"a-{id}"]
    assert changed["revision"] != revision


def test_the_inbox_holds_only_what_the_actor_may_decide(host, model):
    ran = host.add_refund(approver="finance")
    id = propose(host, model)
    assert id in host.user("finance").get("/inbox").text
    for name, status in {"customer": 403, "neighbour": 404, "finance-b": 404}.items():
        assert id not in host.user(name).get("/inbox").text
        assert host.user(name).post(f"/ui/approvals/{id}/approve").status_code == status
    changes = host.user("finance-b").get(f"/inbox?shown={id}.approved", headers=HTMX)
    assert "Refund" not in changes.text
    assert not ran


def test_a_second_decision_brings_the_card_as_it_now_is(host, model):
    ran = host.add_refund(approver="finance")
    id = propose(host, model)
    assert host.user("finance").post(f"/ui/approvals/{id}/approve").status_code == 200
    again = host.user("finance").post(f"/ui/approvals/{id}/reject")
    assert again.status_code == 409
    assert "Refunded 5" in again.text
    assert "<button" not in again.text
    assert ran == [(7, 5)]


def test_an_edit_keeps_the_type_of_each_argument_and_those_left_alone(host, model):
    ran = []

    @host.agora.action
    def refund(number: str, amount: int, tags: list[str], note: str) -> None:
        """Refund an order."""
        ran.append((number, amount, tags, note))

    id = propose(host, model, number="007", tags=["a"], note="One\r\nTwo\u202e")
    assert "Two\\u202e" in host.user().get("/inbox").text
    values = ["008", "6", '["b"]', "One\nTwo\u202e"]
    assert host.user().post(f"/ui/approvals/{id}/approve", {"values": ["1"]}).status_code == 400
    assert host.user().post(f"/ui/approvals/{id}/approve", {"values": values}).status_code == 200
    assert ran == [("008", 6, ["b"], "One\r\nTwo\u202e")]


def test_going_back_to_the_standard_persona_unpins_the_other(make_host, model):
    user = make_host(personas=[Persona("warm", instructions="Be warm.")]).user()
    id = user.post("/ui/send", {"message": "Hi", "persona": "warm"}).json["threadId"]
    user.post("/ui/send", {"message": "Again", "threadId": id})
    assert ["Be warm." in each.system for each in model.requests] == [True, False]


def test_a_thread_can_be_read_after_its_agent_has_gone(make_host):
    before = make_host()
    before.agora.agent("retired")
    id = before.user().chat("Old words", agent="retired")["threadId"]
    assert "Old words" in make_host().user().get(f"/?thread={id}").text


def test_a_visitor_keeps_a_chat_and_has_no_inbox(make_host):
    visitor = make_host(AGORA_ANONYMOUS=True).user(None)
    assert "Inbox" not in visitor.get("/").text
    sent = visitor.post("/ui/send", {"message": "Hi"}).json
    assert "Hello." in visitor.client.get(sent["page"]).text
    assert "Hello." in str(first_update(visitor, sent["threadId"]))


def test_a_long_thread_shows_its_end_and_links_to_the_rest(host):
    id = host.user().chat("Title")["threadId"]
    for text in ("Second", "Third"):
        host.user().chat(text, threadId=id)
    end = host.user().get(f"/?thread={id}&messages=2").text
    assert ("Second" in end, "Third" in end) == (False, True)
    assert f"?thread={id}&amp;messages=4" in end
    assert "Show earlier" not in host.user().get(f"/?thread={id}").text


def test_older_chats_are_listed_a_page_at_a_time(host, monkeypatch):
    monkeypatch.setattr("flask_agora.web.pages.chat.THREADS_LISTED", 2)
    for number in range(3):
        host.user().chat(f"Chat {number}")
    first = host.user().get("/").text
    assert re.findall(r"Chat (\d)", first) == ["2", "1"]
    older = re.search(r'hx-get="/agent(/ui/threads[^"]+)"', first)[1].replace("&amp;", "&")
    assert re.findall(r"Chat (\d)", host.user().get(older).text) == ["0"]


def test_the_stream_draws_exactly_what_the_page_drew(host, model):
    host.add_refund(approver="finance")
    propose(host, model)
    [thread] = host.user().get("/threads").json["items"]
    page, update = (
        host.user().get(f"/?thread={thread['id']}"),
        first_update(host.user(), thread["id"]),
    )
    assert len(update["order"]) == 3
    assert all(html in page.text for html in update["html"].values())


@pytest.mark.parametrize(("anonymous", "shown"), [(False, False), (True, True)])
def test_the_widget_is_empty_when_signed_out_unless_visitors_may_chat(make_host, anonymous, shown):
    with make_host(AGORA_ANONYMOUS=anonymous).app.test_request_context():
        assert bool(render_template_string("{{ agora_widget() }}")) is shown


def test_a_host_overrides_a_template_whatever_its_own_jinja_syntax(host, tmp_path):
    (tmp_path / "agora/chat").mkdir(parents=True)
    (tmp_path / "agora/chat/welcome.html").write_text("Welcome to {{ shop }}, {{ actor.name }}")
    host.app.template_folder = tmp_path
    host.app.jinja_env.variable_start_string = "[["
    host.app.context_processor(lambda: {"shop": "<Tents>"})
    assert "Welcome to &lt;Tents&gt;, Customer" in host.user().get("/").text


def test_every_string_can_be_extracted_and_is_translated_in_page_and_stream(host, tmp_path):
    catalog = Catalog("pt_BR")
    for _, _, text, *_ in extract_from_dir(ROOT / "templates", [("**.html", "jinja2")]):
        catalog.add(text, f"«{text}»")
    folder = tmp_path / "pt_BR/LC_MESSAGES"
    folder.mkdir(parents=True)
    with (folder / "messages.mo").open("wb") as file:
        write_mo(file, catalog)
    Babel(
        host.app,
        default_translation_directories=str(tmp_path),
        locale_selector=lambda: request.headers.get("X-Language"),
    )
    id, headers = host.user().chat()["threadId"], {"X-Language": "pt_BR"}
    page = host.user().get(f"/?thread={id}", headers=headers).text
    assert '<html lang="pt-BR">' in page
    untranslated = re.findall(r">\s*([^<>«»]*\w[^<>«»]*?)\s*<", page)
    assert set(untranslated) == {"Hi", "Hello.", "Customer"}
    assert "«Regenerate»" in str(first_update(host.user(), id, headers=headers))
