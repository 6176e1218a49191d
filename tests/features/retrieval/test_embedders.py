"""Embedders and rerankers."""

import threading

import pytest
from flask import Flask, request
from werkzeug.serving import make_server

from flask_agora import Actor, ConfigurationError
from tests.features.retrieval.stand_ins import embed, ids

A = Actor(7, tenant="a")


@pytest.fixture
def endpoint():
    app = Flask("embeddings")

    @app.post("/v1/embeddings")
    def embeddings():
        body = request.json
        if request.authorization.token != "key" or not all(body["input"]):
            return {"error": {"message": "Refused."}}, 400
        data = [{"index": i, "embedding": v} for i, v in enumerate(embed(body["input"]))]
        return {"data": data[::-1], "usage": {"prompt_tokens": 1000 * len(data)}}

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield {"base_url": f"http://127.0.0.1:{server.port}/v1", "api_key": "key"}
    server.shutdown()
    server.server_close()


def test_an_openai_endpoint_embeds_and_its_tokens_are_in_the_ledger(make_host, model, endpoint):
    settings = {"embedder": "openai:text-embedding-3-small", "embedder_options": endpoint}
    host = make_host(AGORA_RETRIEVAL={**settings, "top_k": 1})
    host.agora.documents.add("help", "# Refund\nSoon\n# Shipping\nSlow", tenant="a", title="Help")
    run_id = host.user().chat("parcel")["runId"]
    host.user("customer-b").chat("They have no documents, so this is not embedded.")
    assert "Slow" in model.requests[0].text
    spent = [row for row in host.rows("ledger") if row["purpose"] == "embedding"]
    assert [(row["tenant"], row["owner"], row["run_id"], row["input_tokens"]) for row in spent] == [
        ("a", "", None, 2000),
        ("a", "7", run_id, 1000),
    ]
    assert all(row["cost"] for row in spent)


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
