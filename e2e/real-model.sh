#!/bin/bash
# Runs a few episodes against a real model server on loopback, and checks that each was recorded with its tokens.
# It needs: pip install 'transformers[serving]' torch pillow requests duckdb. The server downloads the model.
set -euo pipefail
cd "$(dirname "$0")/.."

reprise=${REPRISE_BIN:-bin/reprise}
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
out=${OUT:-runs/real-model-$(date -u +%Y%m%d-%H%M%S)}
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
mkdir -p "$out"

transformers serve "$model" --host 127.0.0.1 --port "$port" --device cpu --dtype float32 >"$out/server.log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null; wait "$server" || true' EXIT
until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
	if ! kill -0 "$server" 2>/dev/null || ((SECONDS > 900)); then
		tail "$out/server.log" >&2
		echo "the model's server did not start" >&2
		exit 1
	fi
	sleep 1
done

evaluate() {
	local name=$1
	shift
	"$reprise" run "$@" --out "$out/$name" --policy "openai:$model" --base-url "http://127.0.0.1:$port/v1" --no-key \
		--temperature 0 --max-tokens 96 --concurrency 1
}
evaluate code examples/demo/tasks.jsonl --limit 3
evaluate streamed examples/demo/tasks.jsonl --limit 1 --stream always
evaluate responses examples/demo/tasks.jsonl --limit 1 --api responses
# So small a model makes no tool calls.
evaluate agent examples/tasks/tidy-files --tools fenced --max-steps 3
evaluate installed examples/tasks/tidy-files --agent mini-swe-agent --max-steps 2

python3 - "$out" <<'PYTHON'
import sys

import duckdb

rows = duckdb.read_parquet(f"{sys.argv[1]}/*/episodes/*.parquet")
rows.select("task_id, verdict, stop_reason, steps, input_tokens, output_tokens").show()
sound = rows.filter("verdict <> 'error' AND steps > 0 AND input_tokens > 0 AND output_tokens > 0")
sys.exit(0 if len(sound) == len(rows) == 7 else "an episode is missing, or has no tokens")
PYTHON
