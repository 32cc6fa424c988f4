#!/bin/bash
set -eu
cat >clock.py <<'EOF'
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Clock(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path[1:].isdigit():
            return self.send_error(400)
        n = int(self.path[1:])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{n // 3600}:{n // 60 % 60:02}:{n % 60:02}".encode())

server = HTTPServer(("127.0.0.1", 8000), Clock)
if os.fork() == 0:  # The parent ends only once the port is open.
    server.serve_forever()
EOF
python3 clock.py >clock.log 2>&1
