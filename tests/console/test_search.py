"""An operator finds threads by a name, a title or words in a message."""

import time

import pytest
import sqlalchemy as sa

from flask_agora import Actor
from flask_agora.features.search import indexer
from flask_agora.testing import ScriptedModel, call, use_model
from tests.support.crashes import freeze
from tests.support.statements import statements_of

RECENT = "/governance/threads/recent"


@pytest.fixture
def anywhere(make_host, database_url):
    return make_host(AGORA_DATABASE_URL=database_url)


def talk(host, text, answer="Noted.", user="customer", **body):
    use_model(host.app, ScriptedModel(answer if isinstance(answer, list) else [answer]))
    return host.user(user).chat(text, **body)["threadId"]


def page(host, q, user="admin", **query):
    response = host.user(user).get(RECENT, query_string={"q": q, **query})
    assert response.status_code == 200, (q, response.text)
    return response.json


def found(host, q, user="admin", **query):
    return [thread["id"] for thread in page(host, q, user, **query)["items"]]


def test_names_titles_and_words_are_found_within_the_tenant(anywhere):
    host = anywhere
    host.actors["customer"] = Actor("7", "Zoë Müller", ["customer"], "a")
    host.agora.tool(name="look")(lambda: "warehouse")
    tent = talk(host, "Hello", [call("look"), "Order ORD-1003 has shipped."])
    talk(host, "My tent leaks. Write to z.m+tent@example.org. 帳篷漏水了, café", threadId=tent)
    stove = talk(host, "The stove leaks", user="neighbour")
    other = talk(host, "My tent leaks", user="customer-b")
    host.user().patch(f"/threads/{tent}", {"title": "Holiday trouble"})
    host.sweep()

    exact = ["zoe muller", "MÜLLER shipped tent", "holiday", "#1003", "ord-1003", "漏水", "篷"]
    for q in [*exact, "z.m+tent@example.org", "cafe", '"tent" AND leaking*', "tent%"]:
        assert found(host, q) == [tent], q
    assert found(host, "leaks") == [stove, tent]
    assert found(host, "leaks", "admin-b") == [other]
    assert found(host, "leaks", "root") == [other, stove, tent]
    assert found(host, "leaks", "root", tenant="b") == [other]
    assert found(host, "leaks", actor="8") == [stove]
    assert found(host, " ") == [stove, tent]
    odd = ['"', "'", "%", "_", "*", "\\", "\0", "(a | !b) <-> c:*", "NEAR(x y)", "-x +y @3", "😀"]
    for q in [*odd, "warehouse", "tent stove", "x" * 3000, " ".join(map(str, range(900)))]:
        assert found(host, q) == [], q

    today = time.strftime("%Y-%m-%d", time.gmtime())
    assert found(host, "leaks", **{"from": "2020-01-01", "to": today}) == [stove, tent]
    assert found(host, "leaks", to="2020-01-01") == []
    answer = host.user().messages(tent)[-1]["id"]
    host.user().post(f"/threads/{tent}/messages/{answer}/feedback", {"value": "down"})
    assert found(host, "leaks", feedback="down") == [tent]


def test_what_is_regenerated_renamed_pruned_or_erased_is_forgotten(anywhere, later):
    host = anywhere
    old = talk(host, "An ancient question", user="neighbour")
    later(40 * 86_400)
    id = talk(host, "Which fruit?", "Apricots.")
    host.user().patch(f"/threads/{id}", {"title": "Groceries"})
    host.sweep()
    assert [found(host, q) for q in ("apricot", "groceries", "ancient")] == [[id], [id], [old]]

    talk(host, "", "Bananas.", threadId=id, regenerate=True)
    host.sweep()
    assert (found(host, "apricot"), found(host, "fruit banana")) == ([], [id])
    host.user().patch(f"/threads/{id}", {"title": "Shopping"})
    host.sweep()
    assert (found(host, "groceries"), found(host, "shopping banana")) == ([], [id])

    with host.app.app_context():
        host.agora.prune(days=30)
        assert found(host, "ancient") == []
        host.agora.erase(actor=host.actors["customer"])
    assert found(host, "banana") == host.rows("search_entries") == []


def test_a_member_of_staff_who_is_erased_is_no_longer_found_by_name(make_host):
    host = make_host(handover="support")
    host.actors["support"] = Actor("50", "Support Zed", ["support"], "a")
    id = talk(host, "Hello")
    host.user().post(f"/threads/{id}/handover")
    host.user("support").post(f"/handovers/{id}/take")
    host.user("support").post(f"/handovers/{id}/reply", {"message": "Try the zipper."})
    host.sweep()
    assert found(host, "zed zipper") == [id]
    with host.app.app_context():
        host.agora.erase(actor=host.actors["support"])
    host.sweep()
    assert (found(host, "zed"), found(host, "zipper")) == ([], [id])


def test_pages_reach_back_through_any_span_of_time(anywhere, later):
    ids = []
    for days in (900, 100, 10, 1, 0.1, 0, 0):
        ids.insert(0, talk(anywhere, "Where is my parcel?"))
        later(days * 86_400)
    anywhere.sweep()
    listed, more = [], {}
    while more is not None:
        one = page(anywhere, "parcel", limit=2, **more)
        listed += [thread["id"] for thread in one["items"]]
        more = one["nextCursor"] and {"cursor": one["nextCursor"]}
    assert listed == ids
    assert anywhere.user("admin").get(f"{RECENT}?q=parcel&cursor=x").status_code == 400


def test_a_backlog_is_indexed_in_bounded_batches_and_a_bad_row_stops_nothing(host, monkeypatch):
    ids = [talk(host, f"Parcel {number}") for number in range(3)]
    for word in ("alpha", "beta", "gamma"):
        talk(host, word, threadId=ids[0])
    with host.runtime.store.write() as connection:
        connection.exec_driver_sql("UPDATE agora_threads SET unindexed_at = 0, updated_at = 5")
        connection.exec_driver_sql("UPDATE agora_messages SET parts = '{' WHERE seq = 2")
    for name, size in {"_THREADS_A_BATCH": 2, "_MESSAGES_A_PASS": 3, "_BATCHES_A_SWEEP": 1}.items():
        monkeypatch.setattr(indexer, name, size)
    host.sweep()
    assert (len(found(host, "parcel")), found(host, "gamma")) == (2, [])
    for _ in range(3):
        host.sweep()
    assert (sorted(found(host, "parcel")), found(host, "parcel alpha gamma")) == (ids, ids[:1])
    assert {thread["unindexed_at"] for thread in host.rows("threads")} == {None}


def test_a_thread_that_changes_while_it_is_indexed_is_indexed_again(host, monkeypatch):
    id, shown_text = talk(host, "Which fruit?", "Apricots."), indexer._shown_text

    def interrupted(parts):
        monkeypatch.setattr(indexer, "_shown_text", shown_text)
        talk(host, "", "Bananas.", threadId=id, regenerate=True)
        return shown_text(parts)

    monkeypatch.setattr(indexer, "_shown_text", interrupted)
    host.sweep()
    host.sweep()
    assert (found(host, "apricot"), found(host, "banana")) == ([], [id])


def test_a_sweep_makes_one_more_statement_for_each_new_thread(host):
    freeze(host)  # A periodic sweep would index some of the threads.

    def cost(threads):
        for _ in range(threads):
            talk(host, "Hello")
        with statements_of(host) as seen:
            host.runtime.parts.get(indexer.Indexer).sweep()
        return len(seen)

    cost(1)  # Stores the user's name.
    assert cost(11) == cost(1) + 10
    assert len(found(host, "hello")) == 13


def test_a_thread_that_has_only_grown_is_not_read_again(anywhere, monkeypatch):
    host, read, shown_text = anywhere, [], indexer._shown_text
    host.add_refund(approver="finance")
    id = talk(host, "Refund me", [call("refund", number=7, amount=40), "Asked."])
    host.user("finance").reject(host.rows("approvals")[0]["id"])  # Posts a note.
    host.sweep()
    talk(host, "A pity", threadId=id)
    monkeypatch.setattr(indexer, "_shown_text", lambda each: read.append(each) or shown_text(each))
    host.sweep()
    assert (len(read), found(host, "refund pity")) == (2, [id])


def test_a_turn_never_touches_the_index(host):
    id, statements = talk(host, "Hello"), []
    engine = host.runtime.store.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *each: statements.append(each[2]))
    talk(host, "Again", threadId=id)
    assert statements
    assert not [each for each in statements if "agora_search" in each]
    marking = [each for each in statements if each.startswith("UPDATE agora_threads")]
    assert marking
    assert all("last_seq=" in each and "unindexed_at=" in each for each in marking)


def test_the_consoles_box_searches_and_keeps_its_words_between_pages(host):
    for text in ("A <b>tent</b>", "Another tent", "A stove"):
        talk(host, text)
    host.sweep()
    admin = host.user("admin")
    assert 'action="/agent/dashboard/threads"' in admin.get("/dashboard").text
    shown = admin.get("/dashboard/threads?q=tent&limit=1").text
    assert "Another tent" in shown
    assert "stove" not in shown
    assert "q=tent" in shown.partition('rel="next"')[2].partition(">")[0]
    assert 'value="&#34;&gt;&lt;b&gt;"' in admin.get('/dashboard/threads?q="><b>').text
