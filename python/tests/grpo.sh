#!/bin/sh
# Takes three GRPO steps with TRL, and checks that the service scored and recorded each one's completions.
# It needs bin/reprise (or REPRISE_BIN), and a python3 (or PYTHON) with trl and this package.
set -eu
cd "$(dirname "$0")/../.."
reprise=${REPRISE_BIN:-bin/reprise}
python=${PYTHON:-python3}
scratch=$(mktemp -d)
mkfifo "$scratch/address"
"$reprise" serve python/examples/one-liners.jsonl --listen 127.0.0.1:0 --out "$scratch/run" >"$scratch/address" &
server=$!
trap 'kill $server 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
read -r url <"$scratch/address"

REPRISE_URL=$url "$python" python/examples/grpo.py "$@"
kill $server
wait $server
"$reprise" report "$scratch/run"
"$reprise" report "$scratch/run" --json | "$python" -c '
import json, sys
[group] = json.load(sys.stdin)["groups"]
assert (group["episodes"], group["errors"]) == (24, 0), group'
