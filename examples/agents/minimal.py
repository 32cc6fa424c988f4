"""A minimal agent program. Use it with --policy 'exec:python3 examples/agents/minimal.py'.

It looks at the workspace and reports what it saw. Put your own logic, such as a
call to a model, in `decide`. Standard output carries the protocol, so log to
standard error.
"""

import json
import sys
from typing import Any

Message = dict[str, Any]


def bash(command: str) -> Message:
    return {"type": "action", "tool": "bash", "arguments": {"command": command}}


def decide(start: Message, outputs: list[str]) -> Message:
    """Return the next action or the answer, given the output of each action so far."""
    if not start["tools"]:
        return {"type": "answer", "message": f"I cannot solve {start['task_id']}."}
    plan = ["pwd", "ls -A"]
    if len(outputs) < len(plan):
        return bash(plan[len(outputs)])
    folder, listing = outputs[-2:]
    return {
        "type": "answer",
        "message": f"{folder.strip()} holds: {', '.join(listing.splitlines())}",
    }


def main() -> None:
    start: Message = json.loads(sys.stdin.readline())
    if start["version"] != 1:
        sys.exit(f"this agent speaks version 1, not {start['version']}")
    # A resumed or branched episode has a past.
    outputs: list[str] = [
        call["output"] for turn in start["past"] for call in turn["calls"]
    ]
    while True:
        reply = decide(start, outputs)
        print(json.dumps(reply), flush=True)
        if reply["type"] == "answer":
            return
        line = sys.stdin.readline()
        if not line:  # The episode has used up a budget.
            return
        outputs.append(json.loads(line)["output"])


if __name__ == "__main__":
    main()
