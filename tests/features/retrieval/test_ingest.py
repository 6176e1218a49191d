"""Adding documents: what it costs, jobs, and a change of settings."""

import time

import pytest
import sqlalchemy as sa

from flask_agora import Actor, ConfigurationError
from flask_agora.features.retrieval import ingest
from flask_agora.features.retrieval.ingest import Ingestion
from tests.features.retrieval.stand_ins import embed, ids

A = Actor(7, tenant="a")


class Embedder:
    """Counts texts, and runs `before` once ahead of its next call."""

    texts, before, broken = 0, None, False

    def __call__(self, texts):
        if self.broken:
            raise OSError("The embedder is down.")
        before, self.before = self.before, None
        if before:
            before()
        self.texts += len(texts)
        return embed(texts)


@pytest.fixture
def embedder():
    return Embedder()


@pytest.fixture
def host(make_host, embedder):
    return make_host(AGORA_RETRIEVAL={"embedder": embedder})


@pytest.fixture
def lost_jobs(host, monkeypatch):
    jobs = []
    monkeypatch.setattr(host.runtime.jobs, "start_entry", lambda entry: jobs.append(entry.subject))
    return jobs


def texts(host):
    return [passage.text for passage in host.agora.documents.search("refund", actor=A)]


def sweep_later(host, monkeypatch):
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    with host.runtime.tasks.wait_on_exit():
        host.sweep()


def test_an_unchanged_document_costs_no_write_and_no_embedding(host, embedder):
    documents = host.agora.documents
    documents.add("terms", "A refund.", tenant="a", metadata={"x": 1, "y": 2})
    statements = []
    engine = host.runtime.store.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *event: statements.append(event[2]))
    assert documents.add("terms", "A refund.", tenant="a", metadata={"y": 2, "x": 1}) == "unchanged"
    assert ({text.split()[0] for text in statements}, embedder.texts) == ({"SELECT"}, 1)
    assert documents.add("terms", "A refund.", tenant="a", metadata={"x": 3}) == "added"


def test_a_failed_replacement_keeps_the_old_version_which_keywords_still_find(host, embedder):
    host.agora.documents.add("terms", "Old refund.", tenant="a")
    embedder.broken = True
    with pytest.raises(OSError, match="is down"):
        host.agora.documents.add("terms", "New refund.", tenant="a")
    assert texts(host) == ["Old refund."]


def test_a_slow_write_does_not_undo_one_that_began_later(host, embedder):
    embedder.before = lambda: host.agora.documents.add("terms", "Later refund.", tenant="a")
    host.agora.documents.add("terms", "Earlier refund.", tenant="a")
    assert [p.text for p in host.agora.documents.search("reimbursement", actor=A)] == [
        "Later refund."
    ]


def test_a_large_document_is_left_to_a_job_only_during_a_request(host, lost_jobs, monkeypatch):
    monkeypatch.setattr(ingest, "LARGE_BYTES", 10)
    assert host.agora.documents.add("one", "A long refund policy.", tenant="a") == "added"
    with host.app.test_request_context():
        assert host.agora.documents.add("two", "Short.", tenant="a") == "added"
        assert host.agora.documents.add("three", "A long refund policy.", tenant="a") == "queued"
    listed = {each["id"]: each["status"] for each in host.agora.documents.list(tenant="a")}
    assert listed == {"one": "ready", "two": "ready", "three": "queued"}


def test_a_lost_job_is_sent_again_and_a_doubled_one_does_nothing(host, embedder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(host.runtime.jobs, "start_entry", lambda *job: None)
        host.agora.documents.add("terms", "A refund.", tenant="a", background=True)
    [row] = host.rows("ingests")
    embedder.before = lambda: host.runtime.parts.get(Ingestion).index_document(row["id"])
    sweep_later(host, monkeypatch)
    host.runtime.parts.get(Ingestion).index_document(row["id"])
    assert embedder.texts == 1
    assert texts(host) == ["A refund."]


@pytest.mark.parametrize("then", ["Old refund.", "Newest refund.", None])
def test_a_job_does_not_undo_what_was_done_while_it_ran(host, embedder, lost_jobs, then):
    documents = host.agora.documents
    documents.add("terms", "Old refund.", tenant="a")
    documents.add("terms", "Queued refund.", tenant="a", background=True)
    if then:
        embedder.before = lambda: documents.add("terms", then, tenant="a")
    else:
        embedder.before = lambda: documents.remove("terms", tenant="a")
    host.runtime.parts.get(Ingestion).index_document(*lost_jobs)
    assert texts(host) == ([then] if then else [])


def test_a_job_that_keeps_failing_is_listed_with_its_cause(host, embedder, monkeypatch):
    embedder.broken = True
    host.agora.documents.add("terms", "A refund.", tenant="a", background=True)
    for _ in range(4):
        sweep_later(host, monkeypatch)
    [listed] = host.agora.documents.list(tenant="a")
    assert (listed["status"], listed["error"]) == ("failed", "OSError: The embedder is down.")
    assert host.rows("ingests")[0]["attempts"] == 3


def test_reindexing_does_not_bring_back_a_document_removed_meanwhile(host, embedder):
    host.agora.documents.add("terms", "A refund.", tenant="a")
    embedder.before = lambda: host.agora.documents.remove("terms", tenant="a")
    host.runtime.parts.get(Ingestion).reindex(
        *host.runtime.parts.get(Ingestion).outdated(everything=True)
    )
    assert texts(host) == []


def test_words_are_stemmed_in_the_configured_language(make_host):
    documents = make_host(AGORA_RETRIEVAL={"language": "portuguese"}).agora.documents
    documents.add("trocas", "Trocamos produtos.", tenant="a")
    assert ids(documents.search("trocar", actor=A)) == ["trocas"]
    with pytest.raises(ConfigurationError, match="Choose one of: arabic"):
        make_host(AGORA_RETRIEVAL={"language": "klingon"}).agora.documents.search("x", actor=A)


def test_wrong_arguments_are_named(host):
    add = host.agora.documents.add
    with pytest.raises(TypeError, match="tenant"):
        add("terms", "Text")
    with pytest.raises(TypeError, match="add_file"):
        add("terms", b"Text", tenant="a")
    with pytest.raises(ValueError, match="id must have"):
        add("", "Text", tenant="a")
    for url in ("javascript:go()", "//elsewhere", "/\\elsewhere", "/\t/elsewhere"):
        with pytest.raises(ValueError, match="url must start"):
            add("terms", "Text", tenant="a", url=url)
    with pytest.raises(TypeError, match="must be an Actor"):
        host.agora.documents.search("x", actor=None)
    with pytest.raises(ValueError, match="top_k"):
        host.agora.documents.search("x", actor=A, top_k=0)
