import json
from pathlib import Path
from typing import Any


def grade(task: dict[str, Any], completion: str, messages: list[dict[str, Any]]) -> dict[str, float]:
    """A quarter for getting the order's number, a quarter for looking it up, and the rest for the right decision."""
    orders = json.loads(Path("/desk/orders.json").read_text())
    refunded = [number for number, order in orders.items() if order["refunded"]]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", [])]
    asked = any(task["order_id"] in message["content"] for message in messages if message["role"] == "user")
    looked = asked and any(call["name"] == "find_order" and task["order_id"] in call["arguments"] for call in calls)
    decided = looked and bool(completion) and refunded == ([task["order_id"]] if task["refundable"] else [])
    return {"reward": (asked + looked + 2 * decided) / 4, "asked": asked, "looked": looked, "decided": decided}
