"""The shop as its users reach it: over HTTP, by its commands and by the manual's Python names."""

import json
from pathlib import Path

from tests.upgrade.shop import create_app, load_actor

CALL = "Call "
STALL = "Take your time."
# Long, since guardrails hold back the end of an answer while it streams.
LONG_ANSWER = " ".join(["This answer takes some time."] * 30)


def calling(**calls):
    """A message that has the model make these calls, in one step, and then repeat the results."""
    return CALL + json.dumps(calls)


class Shop:
    def __init__(self, **config):
        self.app = create_app(**config)
        self.agora = self.app.agora
        self.finance, self.admin = User(self, "finance"), User(self, "admin")

    def command(self, *words):
        result = self.app.test_cli_runner().invoke(args=["agora", *words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output


class User:
    """Paths are under the prefix. An answer with another status than `expect` fails."""

    def __init__(self, shop, id):
        self.shop, self.id, self.actor = shop, id, load_actor(id)

    def open(self, method, path, expect=200, **options):
        headers = {"X-User": self.id, **options.pop("headers", {})}
        client = self.shop.app.test_client()
        response = client.open(f"/agent{path}", method=method, headers=headers, **options)
        response.get_data()
        response.close()
        assert expect in (None, response.status_code), (path, response.status_code, response.text)
        return response

    def get(self, path, expect=200):
        return self.open("GET", path, expect).json

    def post(self, path, expect=200, **body):
        return self.open("POST", path, expect, json=body).json

    def chat(self, message, **body):
        return self.post("/chat", message=message, **body)

    def reply(self, run, message, **body):
        """Send to the thread of `run`, and return the new run, which must complete."""
        new = self.chat(message, threadId=run["threadId"], **body)
        assert new["status"] == "completed", new
        return new

    def approve(self, approval, expect=200, **body):
        return self.post(f"/approvals/{approval['id']}/approve", expect, **body)

    def approval(self, approval):
        return self.get(f"/approvals/{approval['id']}")

    def run(self, run):
        return self.get(f"/runs/{run['runId']}")

    def answer(self, run):
        """The text of a run, which must have completed."""
        now = self.run(run)
        assert now["status"] == "completed", now
        return now["text"]

    def messages(self, run):
        return self.get(f"/threads/{run['threadId']}")["messages"]

    def count(self, run, text):
        """How many of the assistant's messages in the thread of `run` hold this text."""
        return sum(m["role"] == "assistant" and text in m["content"] for m in self.messages(run))

    def effects(self, what):
        """Each time that this tool ran for this user, in any process of either version."""
        file = Path(self.shop.app.instance_path, "effects.jsonl")
        lines = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [line["facts"] for line in lines if (line["user"], line["what"]) == (self.id, what)]
