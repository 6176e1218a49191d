"""Embedders and rerankers."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import openai
import pytest
from flask import Flask, request
from werkzeug.serving import make_server

from flask_agora import Actor, ConfigurationError, Refusal
from flask_agora.features.retrieval import embedders
from tests.features.retrieval.stand_ins import embed, ids

A = Actor(7, tenant="a")


@pytest.fixture
def calls():
    """The texts of each request that the endpoint has had."""
    return []


@pytest.fixture
def endpoint(calls):
    app = Flask("embeddings")

    @app.post("/v1/embeddings")
    def embeddings():
        body = request.json
        calls.append(body["input"])
        if request.authorization.token != "key" or not all(body["input"]):
            return {"error": {"message": "Refused."}}, 400
        data = [{"index": i, "embedding": v} for i, v in enumerate(embed(body["input"]))]
        tokens = sum(len(text) // 4 for text in body["input"])
        return {"data": data[::-1], "usage": {"prompt_tokens": tokens}}

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield {"base_url": f"http://127.0.0.1:{server.port}/v1", "api_key": "key"}
    server.shutdown()
    server.server_close()


@pytest.fixture
def paying(make_host, endpoint):
    """Makes a host that embeds at the endpoint, with these daily limits in tokens."""

    def make(**limits):
        settings = {"embedder": "openai:text-embedding-3-small", "embedder_options": endpoint}
        quota = {kind: {"day": {"tokens": most}} for kind, most in limits.items()}
        return make_host(AGORA_RETRIEVAL={**settings, "top_k": 1}, AGORA_QUOTA=quota)

    return make


def test_openais_key_is_not_sent_to_another_server(paying, endpoint, monkeypatch):
    from openai import BadRequestError

    monkeypatch.setenv("OPENAI_API_KEY", endpoint.pop("api_key"))
    with pytest.raises(BadRequestError):
        paying().agora.documents.add("help", "Refunds are quick.", tenant="a")


def test_an_openai_endpoint_embeds_and_its_tokens_are_in_the_ledger(paying, model):
    host = paying()
    host.agora.documents.add("help", "# Refund\nSoon\n# Shipping\nSlow", tenant="a", title="Help")
    run_id = host.user().chat("parcel")["runId"]
    host.user("customer-b").chat("They have no documents, so this is not embedded.")
    assert "Slow" in model.requests[0].text
    spent = [row for row in host.rows("ledger") if row["purpose"] == "embedding"]
    assert [(row["tenant"], row["owner"], row["run_id"], row["input_tokens"]) for row in spent] == [
        ("a", "", None, 13),
        ("a", "7", run_id, 1),
    ]
    assert all(row["cost"] for row in spent)


def test_a_document_that_the_budget_cannot_pay_for_is_refused_before_any_call(paying, calls):
    host = paying(tenant=10_000)
    with pytest.raises(Refusal, match="budget for today has too little left"):
        host.agora.documents.add("long", "Many words on refunds. " * 2000, tenant="a")
    assert calls == host.rows("ledger") == host.rows("documents") == []
    host.agora.documents.add("shorter", "Many words on refunds. " * 1300, tenant="a")
    assert len(calls) == 2


def test_ingests_side_by_side_do_not_overrun_the_budget(paying):
    host = paying(tenant=1000)

    def add(id):
        with contextlib.suppress(Refusal):
            return host.agora.documents.add(id, "word " * 130, tenant="a")

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(add, range(10))).count("added") == 6
    [budget] = host.rows("budgets")
    assert (budget["day_tokens"], budget["held_tokens"]) == (6 * 162, 0)


def test_a_search_with_no_budget_left_goes_by_keywords(paying, calls):
    documents = paying(actor=0).agora.documents
    documents.add("terms", "A refund.", tenant="a")
    assert ids(documents.search("refund", actor=A)) == ["terms"]
    assert calls == [["A refund."]]


def test_a_turn_that_holds_the_rest_of_the_budget_still_searches_by_meaning(paying, model):
    host = paying(actor=3000)
    host.agora.documents.add("help", "Shipping is slow.", tenant="a")
    assert host.user().chat("parcel")["status"] == "completed"
    assert "Shipping is slow." in model.requests[0].text
    assert not any(row["held_tokens"] for row in host.rows("budgets"))


def test_a_call_that_fails_gives_its_hold_back(paying, endpoint):
    endpoint["api_key"] = "wrong"
    host = paying(tenant=1000)
    with pytest.raises(openai.BadRequestError):
        host.agora.documents.add("terms", "A refund.", tenant="a")
    [budget] = host.rows("budgets")
    assert (budget["day_tokens"], budget["held_tokens"]) == (0, 0)


def test_the_ingest_command_names_an_endpoint_that_refuses(paying, endpoint, tmp_path):
    endpoint["api_key"] = "wrong"
    (tmp_path / "terms.txt").write_text("A refund.")
    command = ["agora", "ingest", str(tmp_path / "terms.txt")]
    result = paying().app.test_cli_runner().invoke(args=command)
    assert result.exit_code == 1
    assert "Error: The embedder failed: Error code: 400" in result.output


def test_qdrant_without_an_embedder_is_refused(make_host):
    with pytest.raises(ConfigurationError, match="needs an embedder"):
        make_host(AGORA_RETRIEVAL={"qdrant": {"location": ":memory:"}})


def test_a_model_that_failed_to_download_is_not_tried_at_every_search(make_host, monkeypatch):
    download = Mock(side_effect=ValueError("The hub does not answer."))
    monkeypatch.setattr(
        "fastembed.common.model_management.ModelManagement.download_model", download
    )
    documents = make_host(AGORA_RETRIEVAL={"reranker": "local"}).agora.documents
    documents.add("terms", "A refund.", tenant="a")
    for _ in range(3):
        assert ids(documents.search("refund", actor=A)) == ["terms"]
    assert download.call_count == 1
    monkeypatch.setattr(embedders, "RELOAD_SECONDS", 0)
    documents.search("refund", actor=A)
    assert download.call_count == 2


@pytest.mark.parametrize("key", ["embedder", "reranker"])
def test_a_misspelt_local_model_is_named(make_host, key):
    make_host().agora.documents.add("terms", "A refund.", tenant="a")
    documents = make_host(AGORA_RETRIEVAL={key: "local:minilm"}).agora.documents
    with pytest.raises(ConfigurationError, match="FastEmbed has no model 'minilm'"):
        documents.search("refund", actor=A)


def test_a_reranker_orders_more_passages_than_it_returns(make_host):
    def longest_first(query, texts):
        return [len(text) for text in texts]

    documents = make_host(AGORA_RETRIEVAL={"reranker": longest_first, "top_k": 2}).agora.documents
    for number in range(10):
        documents.add(number, "refund" + " more" * number, tenant="a")
    assert ids(documents.search("refund", actor=A)) == ["9", "8"]


def test_a_search_goes_on_without_a_reranker_that_fails(make_host, caplog):
    documents = make_host(AGORA_RETRIEVAL={"reranker": lambda *_: 1 / 0}).agora.documents
    documents.add("terms", "A refund.", tenant="a")
    assert ids(documents.search("refund", actor=A)) == ["terms"]
    assert "Reranking failed" in caplog.text


def test_a_copy_of_a_passage_gives_way_to_a_different_one(host):
    for id, text in [(1, "refund"), (2, "refund"), (3, "A refund takes a while.")]:
        host.agora.documents.add(id, text, tenant="a")
    assert ids(host.agora.documents.search("refund", actor=A, top_k=2)) == ["1", "3"]
    assert ids(host.agora.documents.search("refund", actor=A)) == ["1", "2", "3"]


def test_a_least_similarity_keeps_unrelated_passages_out(make_host):
    documents = make_host(
        AGORA_RETRIEVAL={"embedder": embed, "min_similarity": 0.5}
    ).agora.documents
    for word in ("refund", "shipping"):
        documents.add(word, word, tenant="a")
    assert ids(documents.search("parcel", actor=A)) == ["shipping"]


@pytest.mark.parametrize("vectors", [[], [1.0, 2.0], [[float("nan")]], [[]]])
def test_an_embedder_that_returns_nonsense_is_named(make_host, vectors):
    documents = make_host(AGORA_RETRIEVAL={"embedder": lambda texts: vectors}).agora.documents
    with pytest.raises(ConfigurationError, match="one list of finite numbers"):
        documents.add("terms", "Text", tenant="a")


def test_mariadb_asks_for_a_vector_store(make_host, mariadb_url):
    host = make_host(AGORA_DATABASE_URL=mariadb_url, AGORA_RETRIEVAL={"embedder": embed})
    with pytest.raises(ConfigurationError, match="qdrant"):
        host.agora.documents.add("terms", "Text", tenant="a")


@pytest.mark.opt_in
def test_the_local_model_finds_a_passage_by_its_meaning(make_host):
    documents = make_host(AGORA_RETRIEVAL={"embedder": "local"}).agora.documents
    documents.add("shipping", "Parcels arrive within three working days.", tenant="a")
    documents.add("refunds", "Purchases are reimbursed in full.", tenant="a")
    assert ids(documents.search("Can I get my money back?", actor=A))[0] == "refunds"
    assert ids(documents.search("How long does delivery take?", actor=A))[0] == "shipping"
