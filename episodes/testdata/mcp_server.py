"""An MCP server for the tests, on the standard library alone. With a port it serves /mcp and /sse, and otherwise stdio."""

import contextlib
import json
import os
import queue
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
ADD = {"type": "object", "properties": {"n": {"type": "integer"}, "also": {"type": "array"}}, "required": ["n"]}
NAMES = ["look", "fail", "hang", "say", "bash", "write.file"]


def text(value, **more):
    return {"content": [{"type": "text", "text": str(value)}], **more}


def call(session, name, arguments):
    if name == "add":
        session["sum"] += arguments["n"] + sum(arguments.get("also", []))
        return {"content": [], "structuredContent": {"sum": session["sum"]}}
    if name == "look":
        return {
            "content": [{"type": "text", "text": "a dot"}, {"type": "image", "data": PIXEL, "mimeType": "image/jpeg"}]
        }
    if name == "hang":
        time.sleep(600)
    if name == "say":
        return text("x" * arguments["size"])
    if name == "write.file":
        with open(arguments["path"], "w"):
            return text("written")
    return text("it failed", isError=True)


def answer(session, request):
    method, params = request["method"], request.get("params") or {}
    try:
        if method == "initialize":
            assert "sum" not in session, "initialized twice"
            session["sum"] = 0
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "test", "version": "1"},
            }
        elif method == "tools/list" and "cursor" in params:
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]}
        elif method == "tools/list":
            result = {"tools": [{"name": "add", "description": "Adds.", "inputSchema": ADD}], "nextCursor": "more"}
        else:
            result = call(session, params["name"], params["arguments"]) if method == "tools/call" else {}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
    except (KeyError, AssertionError) as error:
        return json.dumps(
            {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32602, "message": f"bad request: {error}"}}
        )


sessions = {}


class Handler(BaseHTTPRequestHandler):
    def begin(self, status, kind="application/json", session=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()

    def do_GET(self):
        name, events = uuid.uuid4().hex, queue.Queue()
        sessions[name] = {"events": events}
        self.begin(200, "text/event-stream")
        self.wfile.write(f"event: endpoint\ndata: /messages?{name}\n\n".encode())
        while True:
            self.wfile.write(f"event: message\ndata: {events.get()}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = self.path.partition("?")[2] or self.headers["Mcp-Session-Id"]
        if not name:
            name = uuid.uuid4().hex
            sessions[name] = {}
        session = sessions.get(name)
        if session is None or self.headers["X-Task"] != "yes":
            self.begin(404)
        elif "id" not in request:
            self.begin(202)
        elif "events" in session:
            self.begin(202)
            threading.Thread(target=lambda: session["events"].put(answer(session, request))).start()
        else:
            reply = answer(session, request)
            self.begin(200, session=name)
            with contextlib.suppress(OSError):
                self.wfile.write(reply.encode())


def serve_stdio():
    session, printing = {}, threading.Lock()

    def respond(request):
        reply = answer(session, request)
        with printing:
            print(reply, flush=True)

    print("a banner {that is no message}", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            threading.Thread(target=respond, args=[request], daemon=True).start()


with open("/tmp/server.pid", "w") as file:
    file.write(str(os.getpid()))
if sys.argv[1:]:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
serve_stdio()
