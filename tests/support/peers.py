"""The official JavaScript peers, and a socket for them to reach a test's app on."""

import contextlib
import json
import subprocess
import threading
import uuid
from pathlib import Path

import pytest
from werkzeug.serving import make_server

from tests.support.processes import ROOT, environment, program

HERE = Path(__file__).parent


def node_script(package, script="dist/index.js"):
    path = ROOT / "node_modules" / package / script
    if not path.exists():
        pytest.skip(f"{package} is missing: run `npm ci`")
    return [program("node"), str(path)]


def conformance(*arguments, cwd):
    command = [*node_script("@modelcontextprotocol/conformance"), *arguments]
    return subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)


@contextlib.contextmanager
def serving(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


class PeerError(AssertionError):
    pass


class Peers:
    """One Node process that runs `peers.mjs`. A warning from a peer counts as an error."""

    def __enter__(self):
        node, _ = node_script("@ag-ui/client")
        self._process = subprocess.Popen(
            [node, HERE / "peers.mjs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(),
            encoding="utf-8",
        )
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()

    def ask(self, command, on_event=None, **options):
        print(json.dumps({"command": command, **options}), file=self._process.stdin, flush=True)
        while "event" in (line := json.loads(self._process.stdout.readline())):
            on_event(line["event"])
        if "error" in line or line["warnings"]:
            raise PeerError(line.get("error"), line["warnings"])
        return line["done"]

    def draw(self, messages):
        """The surfaces that the A2UI processor holds after these messages, in order."""
        return self.ask("draw", messages=messages)["surfaces"]

    def agent(self, url, user="customer", thread_id=None):
        return Agent(self, url, user, thread_id or f"made-up-{uuid.uuid4()}")


class Agent:
    """An `HttpAgent` of `@ag-ui/client`. It keeps what that holds after each run."""

    def __init__(self, peers, url, user, thread_id):
        self._peers, self.thread_id = peers, thread_id
        self._options = {"url": f"{url}/ag-ui", "headers": {"X-User": user}, "threadId": thread_id}
        self.events, self.messages, self.interrupts = [], [], []

    def run(self, text=None, watch=lambda event: None, **parameters):
        def keep(event):
            self.events.append(event)
            watch(event)

        self.events = []
        done = self._peers.ask("run", keep, **self._options, text=text, parameters=parameters)
        self.messages, self.interrupts = done["messages"], done["interrupts"]
        return self

    def resume(self, *payloads, text=None):
        """Answer the open interrupts in order. `None` cancels one."""
        entries = [
            {"interruptId": interrupt["id"]}
            | (
                {"status": "cancelled"}
                if payload is None
                else {"status": "resolved", "payload": payload}
            )
            for interrupt, payload in zip(self.interrupts, payloads, strict=True)
        ]
        return self.run(text, resume=entries)

    @property
    def said(self):
        return [(m["role"], m["content"]) for m in self.messages if m.get("content")]


def texts(surface):
    """What a drawn surface says, from top to bottom."""
    return [
        surface["data"]["text"] if isinstance(each["text"], dict) else each["text"]
        for each in surface["components"]
        if each["type"] == "Text"
    ]


@pytest.fixture(scope="session")
def peers():
    with Peers() as peers:
        yield peers


@pytest.fixture
def serve():
    """`serve(host)` gives the address of its prefix, on a real socket."""
    with contextlib.ExitStack() as stack:
        yield lambda host: stack.enter_context(serving(host.app)) + "/agent"
