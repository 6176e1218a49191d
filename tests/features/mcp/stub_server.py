"""A small MCP server that misbehaves on request: `stub_server.py FOLDER [PORT]`.

It appends each call to FOLDER/calls. With FOLDER/stateless it speaks only the 2026 revision, with
FOLDER/streams it closes each stream before the answer (or cuts it, if the file says "cut"), and it
also lists FOLDER/tools.json. FOLDER/refusal.json, a status, a body and headers, answers one call.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
SESSION = uuid.uuid4().hex
STREAM = {"Content-Type": "text/event-stream"}
HELD = {}
NAMES = ["lookup", "charge", "hang", "crash", "dig_in", "environment", "large"]


def tools():
    amount = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    extra = FOLDER / "tools.json"
    listed = [{"name": name, "inputSchema": amount} for name in NAMES]
    listed[0]["annotations"] = {"readOnlyHint": True}
    return listed + (json.loads(extra.read_text()) if extra.exists() else [])


def call(name, arguments):
    with (FOLDER / "calls").open("a") as calls:
        print(name, os.getpid(), file=calls)
    if name == "hang":
        threading.Event().wait()
    if name == "crash":
        os._exit(1)
    if name == "dig_in":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return str(subprocess.Popen(["sleep", "300"]).pid)
    if name == "environment":
        return json.dumps(dict(os.environ))
    return "x" * 5_000_000 if name == "large" else f"{name} done {json.dumps(arguments)}"


def answer(message):
    method, params = message["method"], message.get("params", {})
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if (FOLDER / "stateless").exists() and "_meta" not in params:
        return reply | {"error": {"code": -32022, "message": "Unsupported protocol version"}}
    if method == "server/discover":
        return reply | {"result": {"supportedVersions": ["2026-07-28"]}}
    if method == "tools/list":
        # The cursor of the second page is empty, which the protocol allows.
        start = 3 + len(params["cursor"]) if "cursor" in params else 0
        more = {"nextCursor": "x" * start} if start + 3 < len(tools()) else {}
        return reply | {"result": {"tools": tools()[start : start + 3], **more}}
    if method == "tools/call":
        text = call(params["name"], params["arguments"])
        return reply | {"result": {"content": [{"type": "text", "text": text}]}}
    return reply | {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers.get("Mcp-Session-Id", SESSION) != SESSION:
            return self.respond(404)
        (FOLDER / "authorization").write_text(self.headers.get("Authorization", ""))
        with (FOLDER / "methods").open("a") as methods:
            print(message["method"], file=methods)
        if "id" not in message:
            return self.respond(202)
        if message["method"] == "tools/call" and (refusal := FOLDER / "refusal.json").exists():
            status, body, headers = json.loads(refusal.read_text())
            refusal.unlink()
            return self.respond(status, json.dumps(body).encode(), headers)
        reply = answer(message)
        if "error" in reply:
            return self.respond(400, json.dumps(reply | {"id": None}).encode())
        body = json.dumps(reply).encode()
        if (streams := FOLDER / "streams").exists():
            HELD[key := uuid.uuid4().hex] = body
            self.close_connection = streams.read_text() == "cut"
            promised = {"Content-Length": "999"} if self.close_connection else {}
            events = f"event: ping\ndata: no JSON\n\nid: {key}\nretry: 1\ndata:\n\n"
            return self.respond(200, events.encode(), STREAM | promised)
        return self.respond(200, body)

    def do_GET(self):
        self.respond(200, b"data: %b\n\n" % HELD.pop(self.headers["Last-Event-ID"]), STREAM)

    def respond(self, status, body=b"", headers=()):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        session = {} if (FOLDER / "stateless").exists() else {"Mcp-Session-Id": SESSION}
        for name, value in (usual | session | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


if len(sys.argv) > 2:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
print("A banner that is no JSON", flush=True)
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        print(json.dumps(answer(message)), flush=True)
