"""Calls a model as an agent would, and sends the median time of a call as its last message."""

import http.client
import json
import os
import statistics
import sys
import time
import urllib.parse

calls, size = map(int, sys.argv[1:])
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
# The proxy asks for these, so the server does the same work on both sides.
token_ids = {"return_token_ids": True, "logprobs": True, "top_logprobs": 1}
line = 'Read the file "main.py", and mend what its tests show to be wrong.\n'
messages: list[dict[str, object]] = [{"role": "user", "content": line * (size // len(line))}]
connection = http.client.HTTPConnection(url.netloc)
times: list[float] = []
for number in range(calls + 1):
    if number == calls:
        messages.append({"role": "user", "content": f"median {statistics.median(times)}"})
    body = json.dumps({"model": "scripted", "messages": messages, "tools": tools, **token_ids}).encode()
    began = time.perf_counter()
    connection.request("POST", url.path + "/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse().read()
    times.append(time.perf_counter() - began)
    reply = json.loads(response)["choices"][0]["message"]
    messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "ok"}]
os.makedirs("work")
with open("work/d.txt", "w") as file:
    file.write("gamma")
