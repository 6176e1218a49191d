"""A small MCP server that misbehaves on request: `stub_server.py FOLDER [PORT]`.

It appends each call to FOLDER/calls. With FOLDER/stateless it speaks only the 2026 revision, with
FOLDER/streams it closes each stream before the answer, and it also lists FOLDER/tools.json.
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
STREAM = "text/event-stream"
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
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 3)} if start + 3 < len(tools()) else {}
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
        if "id" not in message:
            return self.respond(202)
        body = json.dumps(answer(message)).encode()
        if (FOLDER / "streams").exists():
            HELD[key := uuid.uuid4().hex] = body
            return self.respond(200, f"id: {key}\nretry: 1\ndata:\n\n".encode(), STREAM)
        return self.respond(200, body)

    def do_GET(self):
        self.respond(200, b"data: %b\n\n" % HELD.pop(self.headers["Last-Event-ID"]), STREAM)

    def respond(self, status, body=b"", content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", SESSION)
        self.end_headers()
        self.wfile.write(body)


if len(sys.argv) > 2:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
print("A banner that is no JSON", flush=True)
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        print(json.dumps(answer(message)), flush=True)
