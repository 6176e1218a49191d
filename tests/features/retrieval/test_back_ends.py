"""One suite for every full-text index and every vector store."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from flask_agora import ALL_TENANTS, Actor, ConfigurationError
from flask_agora.features.retrieval import keywords
from flask_agora.features.retrieval.plugin import Retrieval
from flask_agora.features.retrieval.vectors import pgvector, sqlite
from flask_agora.testing import reset
from flask_agora.values.actors import DataSubject
from tests.features.retrieval.qdrant_server import Qdrant
from tests.features.retrieval.stand_ins import embed, ids
from tests.support.host import Host
from tests.support.services import Postgres

A, B, NOBODY = Actor(7, tenant="a"), Actor(7, tenant="b"), Actor(7)
KEYWORD = ["sqlite", "postgresql", "mariadb"]
VECTOR = ["sqlite-vec", "pgvector", "qdrant", "qdrant-local"]


@pytest.fixture(scope="module")
def qdrant():
    with Qdrant() as server:
        yield server


@pytest.fixture(scope="module")
def hosts(request, tmp_path_factory):
    made = {}

    def database(name):
        if name == "pgvector":
            if "PGVECTOR_BIN" not in os.environ:
                pytest.skip("Set PGVECTOR_BIN to the bin folder of a PostgreSQL with pgvector.")
            return stack.enter_context(Postgres(os.environ["PGVECTOR_BIN"])).create_database()
        servers = {"postgresql": "postgres_server", "mariadb": "mariadb_server"}
        if name in servers:
            return stack.enter_context(request.getfixturevalue(servers[name]).database())
        return None

    def host_for(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            settings = {"filter_keys": ["audience", "region"]}
            if name in VECTOR:
                settings["embedder"] = embed
            if name == "qdrant":
                settings["qdrant"] = {"url": request.getfixturevalue("qdrant").url}
            if name == "qdrant-local":
                settings["qdrant"] = {"location": ":memory:"}
            made[name] = Host(folder, AGORA_DATABASE_URL=database(name), AGORA_RETRIEVAL=settings)
            stack.callback(made[name].close)
        reset(made[name].app)
        return made[name]

    with contextlib.ExitStack() as stack:
        yield host_for


@pytest.fixture(params=KEYWORD + VECTOR)
def documents(request, hosts):
    return hosts(request.param).agora.documents


@pytest.fixture(params=KEYWORD)
def plain(request, hosts):
    return hosts(request.param)


@pytest.fixture(params=VECTOR)
def hybrid(request, hosts):
    return hosts(request.param)


def sections(text, count):
    return "\n".join(f"## Part {number}\n{text}" for number in range(count))


def test_the_nearest_passage_is_not_found_when_it_is_another_tenants(documents):
    documents.add("policy", "refund window", tenant="b")
    documents.add("policy", "Our refund takes a week or two to arrive.", tenant="a")
    documents.add("shared", "A refund goes to the card that paid.", tenant=ALL_TENANTS)
    documents.add("loose", "This refund belongs to no tenant.", tenant=None)

    def found(actor):
        return {(p.tenant, p.document_id) for p in documents.search("refund window", actor=actor)}

    shared = (ALL_TENANTS, "shared")
    assert found(A) == {("a", "policy"), shared}
    assert found(B) == {("b", "policy"), shared}
    assert found(NOBODY) == {(None, "loose"), shared}
    for tenant in ("A", "a ", "*", "%", "ALL_TENANTS", "all"):
        assert found(Actor(7, tenant=tenant)) == {shared}
    assert found(Actor("anonymous:1")) == {shared}


def test_a_misspelt_filter_key_raises_and_no_filter_widens_the_scope(documents):
    documents.add("secret", "refund", tenant="b", metadata={"audience": "all", "tenant": "a"})
    for key in ("audiance", "tenant"):
        with pytest.raises(ConfigurationError, match=f"Unknown filter key '{key}'"):
            documents.search("refund", actor=A, filter={key: "b"})
    assert documents.search("refund", actor=A, filter={"document_id": "secret"}) == []


def test_a_filter_applies_before_ranking(documents):
    documents.add(
        "staff", sections("refund refund", 60), tenant="a", metadata={"audience": "staff"}
    )
    documents.add("bare", "refund", tenant="a")
    for region in (1, 2):
        metadata = {"audience": ["public", "staff"], "region": region}
        text = f"Ask for a refund at desk {region}, or by post."
        documents.add(f"public{region}", text, tenant="a", metadata=metadata)

    def found(**filter):
        return sorted(ids(documents.search("refund", actor=A, filter=filter)))

    assert found(audience="public") == ["public1", "public2"]
    assert found(audience=["public", "press"], region="2") == ["public2"]
    assert found(document_id=["bare", *map(str, range(2000))]) == ["bare"]
    assert found(audience=[]) == found(audience=None) == []


def test_a_small_tenant_gets_its_full_top_k_beside_a_large_one(documents, monkeypatch):
    monkeypatch.setattr(keywords, "CANDIDATES", 40)
    monkeypatch.setattr(sqlite, "SHORTLIST", 40)
    monkeypatch.setattr(pgvector, "EXACT", 40)
    documents.add("large", sections("refund policy", 300), tenant="b")
    for number in range(10):
        documents.add(number, f"Note {number} says a little about a refund.", tenant="a")
    assert sorted(ids(documents.search("refund policy", actor=A, top_k=10))) == list("0123456789")
    assert ids(documents.search("refund policy", actor=B)) == ["large"] * 5


def test_a_document_is_replaced_whole_and_removed_for_its_tenant_alone(documents):
    assert documents.add("hours", sections("We open at nine.", 3), tenant="a") == "added"
    documents.add("hours", "We open at noon.", tenant="b")
    assert documents.add("hours", "We open at ten.", tenant="a") == "added"
    assert documents.add("hours", "We open at ten.", tenant="a") == "unchanged"
    assert [p.text for p in documents.search("open", actor=A)] == ["We open at ten."]
    assert documents.remove("hours", tenant="a") is True
    assert documents.remove("hours", tenant="a") is False
    assert documents.search("open", actor=A) == []
    assert [p.text for p in documents.search("open", actor=B)] == ["We open at noon."]


def test_a_search_during_replacements_sees_exactly_one_version(documents):
    def write(version):
        documents.add("menu", sections(f"Soup of version {version}", 4), tenant="a")

    def read():
        while not done.is_set():
            found = documents.search("soup", actor=A)
            assert len(found) == 4
            assert len({passage.text.split()[-1] for passage in found}) == 1
            done.wait(0.002)

    write(0)
    done = threading.Event()
    with ThreadPoolExecutor(3) as pool:
        reading = pool.submit(read)
        try:
            list(pool.map(write, range(1, 13)))
        finally:
            done.set()
        reading.result()


def test_a_writer_that_never_rests_cannot_leave_a_search_empty(plain, monkeypatch):
    documents, rank, writes = plain.agora.documents, keywords.search, []

    def rank_and_replace(*arguments):
        ranking = rank(*arguments)
        writes.append(pool.submit(documents.add, "menu", f"Soup {len(writes)}", tenant="a"))
        # The first lands. A later one would too in this time, unless the search holds it off.
        wait(writes, timeout=None if len(writes) == 1 else 0.2)
        return ranking

    documents.add("menu", "Soup", tenant="a")
    monkeypatch.setattr(keywords, "search", rank_and_replace)
    with ThreadPoolExecutor(1) as pool:
        assert [passage.text for passage in documents.search("soup", actor=A)] == ["Soup 0"]


QUERIES = [
    *('"', "'", "\\", "*", "%", "(", "-", "+", "@3", "a:b", "!&|<->", "NEAR(x y)", "AND OR NOT"),
    *("", " ", "\0", "\ud800", "🙂", "'; DROP TABLE agora_passages; --", "x" * 5000),
    " ".join(f"w{number}" for number in range(20_000)),
]


def test_any_text_works_as_a_query(documents):
    documents.add("refunds", "A refund\0 takes \ud800 five days.", tenant="a")
    for query in QUERIES:
        assert ids(documents.search(query, actor=A)) in ([], ["refunds"])
        assert ids(documents.search(f"{query} refund? {query[:99]}", actor=A)) == ["refunds"]


def test_words_are_found_in_any_script_and_form(plain):
    cases = {
        "Returned items are refunded.": "What's your REFUND-policy?",
        "Política de devolução": "devolucao",
        "返品は30日以内に受け付けます。": "返品できますか",
        "我们提供七天退货服务": "怎么退货",
        "환불은 칠일 이내에 가능합니다": "환불 방법",
        "คืนสินค้าได้ภายในเจ็ดวัน": "คืนสินค้า",
        "Возврат товара": "возврат?",
        "سِيَاسَة الإرجاع": "سياسة",
        "वापसी नीति": "नीति क्या है",
        "Die Straße": "STRASSE",
        "The ofﬁce": "office",
        "Model X7 only": "x7",
        "To be or not to be": "to be",
    }
    documents = plain.agora.documents
    for text in cases:
        documents.add(text, text, tenant="a")
    for text, query in cases.items():
        assert ids(documents.search(query, actor=A)) == [text]


def test_rare_words_repeats_and_headings_decide_the_order(plain):
    documents = plain.agora.documents
    documents.add("filler", sections("An order is an order.", 20), tenant="a")
    documents.add("once", "An order may have a voucher, among many other things.", tenant="a")
    documents.add("twice", "A voucher is a voucher, among many other things.", tenant="a")
    documents.add("titled", "# Warranty\n\n## Length\n\nA year.\n\n## Claims\n\nWrite.", tenant="a")
    assert ids(documents.search("order voucher", actor=A, top_k=3)) == ["twice", "once", "filler"]
    best = documents.search("warranty claims", actor=A)[0]
    assert (best.title, best.heading) == ("Warranty", "Warranty > Claims")


def test_common_words_still_find_the_passage_that_joins_or_stresses_them(plain, monkeypatch):
    monkeypatch.setattr(keywords, "CANDIDATES", 20)
    documents = plain.agora.documents
    for word in ("red", "teapot"):
        documents.add(word, sections(f"One {word} here", 50), tenant="a")
    documents.add("both", "One red teapot here", tenant="a")
    documents.add("stressed", "Teapot, teapot and teapot", tenant="a")
    assert ids(documents.search("red teapot", actor=A))[0] == "both"
    assert ids(documents.search("teapot", actor=A))[0] == "stressed"


def test_a_common_word_is_found_within_a_narrow_filter_and_a_wide_one(plain, monkeypatch):
    monkeypatch.setattr(keywords, "CANDIDATES", 20)
    documents = plain.agora.documents
    documents.add("wide", sections("tea", 50), tenant="a", metadata={"region": 1})
    for tenant, id in [("a", "tea"), ("a", "coffee"), ("b", "their tea")]:
        documents.add(id, id, tenant=tenant, metadata={"region": 2})
    assert ids(documents.search("tea", actor=A, filter={"region": 2})) == ["tea"]
    both = {"region": [1, 2], "document_id": ["tea", "their tea"]}
    assert ids(documents.search("tea", actor=A, filter=both)) == ["tea"]
    assert ids(documents.search("tea", actor=A, filter={"region": 1})) == ["wide"] * 5


def test_removing_every_document_leaves_no_counts_behind(plain):
    documents = plain.agora.documents
    for id, text in [(1, "tea tea cup"), (2, "tea pot"), (1, "pot pot pot pot lid")]:
        documents.add(id, text, tenant="a")
    documents.remove(1, tenant="a")
    assert [(row["a"], row["b"], row["c"]) for row in plain.rows("terms")] == [(1, 0, 0)] * 2
    documents.remove(2, tenant="a")
    assert plain.rows("terms") == plain.rows("passages") == plain.rows("document_tags") == []
    assert plain.rows("corpora") == [{"tenant": "a", "passages": 0, "words": 0}]


def test_a_job_indexes_a_document_of_many_pieces(plain):
    documents = plain.agora.documents
    text = sections("Filler", 450) + "\n## Last\nA needle."
    assert documents.add("long", text, tenant="a", background=True) == "queued"
    assert [passage.heading for passage in documents.search("needle", actor=A)] == ["Last"]
    assert len(plain.rows("passages")) == 451
    assert plain.rows("ingests") == []


def test_a_vector_finds_what_shares_no_word_within_the_scope(hybrid, monkeypatch):
    monkeypatch.setattr(pgvector, "EXACT", 5)
    documents = hybrid.agora.documents
    documents.add("theirs", sections("refund", 200), tenant="b")
    documents.add("hidden", sections("refund", 50), tenant="a", metadata={"audience": "staff"})
    public = {"tenant": "a", "metadata": {"audience": "public"}}
    documents.add("other", sections("shipping", 9), **public)
    documents.add("ours", "refund rules for all", **public)
    found = documents.search("reimbursement", actor=A, top_k=10, filter={"audience": "public"})
    assert ids(found) == ["ours"] + ["other"] * 9


def test_vectors_go_with_their_version_their_document_and_their_tenant(hybrid):
    documents, retrieval = hybrid.agora.documents, hybrid.runtime.parts.get(Retrieval)
    vector = retrieval.index.embedder.of_query("refund", None)

    def count(tenant):
        space = retrieval.index.embedder.space(vector)
        return len(
            retrieval.index.vectors.search(space, keywords.SearchScope((tenant,), []), vector, 99)
        )

    for tenant in "ab":
        documents.add("one", sections("refund", 3), tenant=tenant)
        documents.add("two", "refund", tenant=tenant)
    documents.add("one", sections("refund", 2), tenant="a")
    assert count("a") == 3
    documents.remove("one", tenant="a")
    retrieval.erase(DataSubject("a", "7"), None)
    assert count("a") == 1
    retrieval.erase(DataSubject("a", None), None)
    assert (count("a"), count("b")) == (0, 4)


def test_qdrant_gets_the_indexes_that_an_interrupted_first_ingest_left_out(
    make_host, qdrant, monkeypatch
):
    place = {"url": qdrant.url, "collection": "interrupted"}
    settings = {"embedder": embed, "qdrant": place}
    with monkeypatch.context() as patch:
        patch.setattr("qdrant_client.QdrantClient.create_payload_index", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            make_host(AGORA_RETRIEVAL=settings).agora.documents.add("terms", "refund", tenant="a")
    documents = make_host(AGORA_RETRIEVAL=settings).agora.documents
    documents.add("terms", "refund", tenant="a")
    assert ids(documents.search("reimbursement", actor=A)) == ["terms"]
