import re
import sqlite3
from collections import Counter
from typing import Any


def grade(task: dict[str, Any], completion: str) -> dict[str, float]:
    """Runs the reply's last SQL block. The reward is the F1 of its rows against the answer's."""
    blocks = re.findall(r"```(?:sql)?\s*(.*?)```", completion, re.DOTALL | re.IGNORECASE)
    try:
        database = sqlite3.connect("file:/data/shop.db?mode=ro", uri=True)
        found = Counter(database.execute(blocks[-1]).fetchmany(10_000))
    except (IndexError, sqlite3.Error, sqlite3.Warning, ValueError):
        return {"reward": 0, "runs": 0}
    wanted = Counter(tuple(row) for row in task["answer"])
    right = sum((found & wanted).values())
    return {"reward": 2 * right / (sum(found.values()) + len(task["answer"])), "runs": 1}
