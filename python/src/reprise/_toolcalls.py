"""Calls of tools in the Hermes format, `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from reprise._api import Json, ToolCall

# A model may end its turn without closing its last call.
BLOCK = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
NAME = r"[\w.-]{1,128}"


def parse(text: str) -> tuple[str, list[ToolCall]]:
    """Splits a turn into its message and its calls. A malformed call is kept, so that the model is told of it."""
    calls = [_call(body.strip()) for body in BLOCK.findall(text)]
    return (BLOCK.sub("", text).strip() if calls else text), calls


def sendable(name: Any, arguments: Any) -> ToolCall:
    """Returns a call that the service answers with an observation, and never refuses, whatever the model wrote."""
    is_name = isinstance(name, str) and re.fullmatch(NAME, name)
    return ToolCall(name if is_name else "unnamed", arguments if isinstance(arguments, str) else json.dumps(arguments))


def _call(body: str) -> ToolCall:
    try:
        call = json.loads(body)
        return sendable(call["name"], call.get("arguments", {}))
    except (ValueError, KeyError, TypeError, RecursionError):
        named = re.search(rf'"name"\s*:\s*"({NAME})"', body)
        return sendable(named and named[1], body)


def instructions(tools: Sequence[Json]) -> str:
    """Returns the part of a system prompt that offers tools, for a chat template that cannot."""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return (
        f"You have these tools:\n{listed}\n\n"
        'To use one, write <tool_call>{"name": "NAME", "arguments": {"PARAMETER": "VALUE"}}</tool_call> '
        "and end your turn. A turn without a call is your reply to the user."
    )


def results(contents: Sequence[str]) -> str:
    """Returns the results of a turn's calls as one message."""
    return "\n".join(f"<tool_response>\n{content}\n</tool_response>" for content in contents)
