import json
from pathlib import Path
from typing import Any

ORDERS = Path("/desk/orders.json")


def find_order(order_id: str) -> Any:
    """Get an order's item, its age in days, and whether it has been refunded."""
    return json.loads(ORDERS.read_text()).get(order_id, "error: there is no such order")


def refund(order_id: str) -> str:
    """Pay an order back. This cannot be undone."""
    orders = json.loads(ORDERS.read_text())
    if order_id not in orders:
        return "error: there is no such order"
    orders[order_id]["refunded"] = True
    ORDERS.write_text(json.dumps(orders))
    return "refunded"
