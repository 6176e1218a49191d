"""Documents and attachments under gunicorn with gevent, and a bare RQ worker."""

from tests.features.sample_files import image, pdf
from tests.support.services import Gunicorn, RqWorker, wait_until

APP = "tests.features.retrieval.served:app"


def test_a_worker_indexes_and_any_web_process_answers(start, model, sqlite_url, redis_url):
    env = {"FLASK_AGORA_DATABASE_URL": sqlite_url, "FLASK_AGORA_REDIS_URL": redis_url, **model.env}
    web = start(Gunicorn(APP, workers=2, env=env))
    with web.client(headers={"Connection": "close"}) as client:
        assert client.put("/documents/terms", content="A refund takes a week.").text == "queued"
        assert client.get("/documents").json()[0]["status"] == "queued"
        start(RqWorker(APP, redis_url, env=env))
        wait_until(lambda: client.get("/documents").json()[0]["status"] == "ready")

        files = [("a.png", image()), ("b.pdf", pdf("Hi")), ("c.pdf", pdf("Hi", password="x"))]
        *added, refused = (
            client.post("/agent/attachments", files={"file": f}).json() for f in files
        )
        assert refused["code"] == "file_encrypted"
        client.post("/agent/chat", json={"message": "Reimbursement?", "attachments": added})

    blocks = model.requests[0]["messages"][0]["content"]
    assert [block["type"] for block in blocks] == ["text", "image", "document", "text"]
    assert "A refund takes a week." in blocks[0]["text"]
    assert "Traceback" not in web.log
