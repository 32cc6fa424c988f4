"""A stock list that lives only in memory."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

STOCK = {
    "bolts": {"count": 37, "minimum": 100},
    "nuts": {"count": 240, "minimum": 100},
    "washers": {"count": 0, "minimum": 50},
    "springs": {"count": 12, "minimum": 12},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(STOCK).encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).strip()
        if self.path[1:] not in STOCK or not body.isdigit():
            self.send_error(400, "Name an item, and send a whole number")
            return
        STOCK[self.path[1:]]["count"] += int(body)
        self.do_GET()


HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
