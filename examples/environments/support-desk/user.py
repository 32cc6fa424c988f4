from typing import Any


def respond(task: dict[str, Any], messages: list[dict[str, Any]]) -> "str | None":
    """A customer who gives the order's number only when asked, and has little patience."""
    said = [message["content"] for message in messages if message["role"] == "user"]
    reply = messages[-1]["content"].lower()
    if len(said) >= 3:
        return None
    if any(task["order_id"] in text for text in said):
        return "What will you do about it?" if "?" in reply else None
    if "order" in reply and ("?" in reply or "please" in reply):
        return f"It is order {task['order_id']}."
    return "What do you need to know from me?"
