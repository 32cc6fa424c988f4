from typing import Any


def respond(task: dict[str, Any], messages: list[dict[str, Any]]) -> str | None:
    said = messages[-1]["content"] or ""
    return None if "bye" in said else f"You said {len(said.split())} words."
