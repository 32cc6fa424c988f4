"""An order service whose state is only in its memory."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

ORDERS = [{"id": n, "paid": n % 3 != 0, "shipped": False} for n in range(1, 9)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/orders":
            return self.send_error(404)
        self.reply(ORDERS)

    def do_POST(self) -> None:
        for order in ORDERS:
            if self.path == f"/orders/{order['id']}/ship":
                order["shipped"] = True
                return self.reply(order)
        self.send_error(404)

    def reply(self, value: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


HTTPServer(("", 8080), Handler).serve_forever()
