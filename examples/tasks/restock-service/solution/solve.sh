#!/bin/bash
set -eu
python3 - <<'EOF'
import json
from urllib.request import urlopen

for name, item in json.load(urlopen("http://127.0.0.1:8080")).items():
    if (short := item["minimum"] - item["count"]) > 0:
        urlopen(f"http://127.0.0.1:8080/{name}", str(short).encode())
EOF
