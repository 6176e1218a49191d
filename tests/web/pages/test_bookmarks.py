"""An idle chat page reconnects without its thread being read again, and misses nothing."""

import json

import pytest
from playwright.sync_api import expect

from flask_agora.runs import follow
from flask_agora.web.pages import bookmarks
from flask_agora.web.pages.transcript import Transcript
from tests.support.model_server import call
from tests.web.pages.browsing import say


@pytest.fixture
def reads(monkeypatch):
    monkeypatch.setattr(follow, "THREAD_SECONDS", 0.05)
    monkeypatch.setattr(follow, "IDLE_SECONDS", 0.05)
    made, read = [], Transcript.read
    monkeypatch.setattr(Transcript, "read", lambda *given: made.append(1) or read(*given))
    return made


def listen(user, thread, revision=""):
    """All the HTML of one connection, and the revision that the page is left with."""
    text = user.get(f"/ui/threads/{thread}/live", query_string={"revision": revision}).text
    updates = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]
    html = "".join(item for update in updates for item in update.get("html", {}).values())
    return html, updates[-1]["revision"]


def test_an_idle_page_is_read_again_only_when_its_bookmark_is_old(live, reads, monkeypatch):
    user = live.user()
    thread = user.chat()["threadId"]
    _, bookmark = listen(user, thread)
    user.chat("Another chat")
    assert listen(user, thread, bookmark) == ("", bookmark)
    assert len(reads) == 1
    assert (
        live.user("finance").get(f"/ui/threads/{thread}/live?revision={bookmark}").status_code
        == 404
    )
    monkeypatch.setattr(bookmarks, "FRESH_SECONDS", 0)
    assert "Another chat" in listen(user, thread, bookmark)[0]


def test_what_came_between_two_connections_is_drawn_and_what_was_there_is_not(live, model, reads):
    model.script(["First answer.", "Second answer."])
    user = live.user()
    thread = user.chat("First question")["threadId"]
    _, bookmark = listen(user, thread)
    user.chat("Second question", threadId=thread)
    html, bookmark = listen(user, thread, bookmark)
    assert "Second answer" in html
    assert "First question" not in html
    user.patch(f"/threads/{thread}", {"title": "Renamed"})
    assert "Renamed" in listen(user, thread, bookmark)[0]


def test_a_page_that_asks_for_a_fresh_look_has_no_bookmark(live, reads):
    user = live.user()
    thread = user.chat()["threadId"]
    _, bookmark = listen(user, thread)
    with user.get(f"/ui/threads/{thread}/live?revision={bookmark}") as response:
        revision = json.loads(next(iter(response.response))[5:])["revision"]
    listen(user, thread, revision)
    assert len(reads) == 2


def test_a_thread_with_an_open_approval_is_always_read_again(live, model, reads):
    live.add_refund(approver="finance")
    model.script([call("refund", number=7, amount=1), "Asked."])
    thread = live.user().chat()["threadId"]
    listen(live.user(), thread, listen(live.user(), thread)[1])
    assert len(reads) == 2


def test_an_idle_stream_outlasts_its_minute_but_then_shows_nothing(live, model, monkeypatch):
    monkeypatch.setattr(follow, "THREAD_SECONDS", 0.05)
    model.script(["First answer.", "A secret."])
    user = live.user()
    thread = user.chat("First question")["threadId"]
    with user.get(f"/ui/threads/{thread}/live") as response:
        chunks = iter(response.response)
        assert b"First answer" in next(chunks)
        assert [b"data:" in next(chunks) for _ in range(3)] == [False] * 3
        user.chat("Tell me", threadId=thread)
        [last] = [json.loads(chunk[5:]) for chunk in chunks if b"data:" in chunk]
    assert set(last) == {"revision", "poll"}
    monkeypatch.setattr(follow, "IDLE_SECONDS", 0.05)
    html, _ = listen(user, thread, last["revision"])
    assert "A secret" in html
    assert "First question" not in html


def test_a_stream_with_an_open_approval_ends_after_its_minute(live, model, monkeypatch):
    monkeypatch.setattr(follow, "THREAD_SECONDS", 0.05)
    live.add_refund(approver="finance")
    model.script([call("refund", number=7, amount=1), "Asked."])
    assert "Asked" in listen(live.user(), live.user().chat()["threadId"])[0]


def test_a_page_that_has_been_idle_shows_the_next_turn(site, model, monkeypatch):
    monkeypatch.setattr(follow, "THREAD_SECONDS", 0.05)
    model.script(["First answer.", "Second answer."])
    page = site.open()
    say(page, "One")
    expect(page.get_by_text("First answer.")).to_be_visible()
    page.wait_for_timeout(1500)
    say(page, "Two")
    expect(page.locator(".answer")).to_have_text(["First answer.", "Second answer."])
    expect(page.locator(".bubble")).to_have_text(["One", "Two"])
