"""A small agent that owns its loop. Like real ones, it respells the model's calls and adds noise to their output."""

import json
import os
import secrets
import subprocess
import sys
import urllib.request

TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("bash", "delegate")]


def ask(messages, tools):
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]


def work(task, tools):
    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": task}]
    while (reply := ask(messages, tools)).get("tool_calls"):
        messages.append({"role": "assistant", "content": reply["content"], "tool_calls": reply["tool_calls"]})
        for call in reply["tool_calls"]:
            arguments = json.loads(call["function"]["arguments"])
            call["function"]["arguments"] = json.dumps(arguments, indent=1)
            if call["function"]["name"] == "delegate":
                output = work(arguments["command"], tools[:1])
            else:
                output = subprocess.run(["bash", "-c", arguments["command"]], check=False, capture_output=True, text=True).stdout
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"[{secrets.token_hex(4)}] {output}"})
    return reply["content"]


task = sys.stdin.read()
if "title" in task:
    ask([{"role": "user", "content": "Give a title."}], [])
print(work(task, TOOLS))
