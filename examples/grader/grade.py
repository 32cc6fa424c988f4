"""Grades a JSON answer field by field. Use it with --grader."""

import json
from typing import Any


def grade(task: dict[str, Any], completion: str) -> dict[str, float]:
    """Return named rewards. A bad answer must get a low one: an exception is an error, not a fail."""
    try:
        answer = json.loads(completion[completion.index("{") : completion.rindex("}") + 1])
    except (ValueError, RecursionError):
        return {"reward": 0, "valid_json": 0}
    right = [answer.get(key) == value for key, value in task["expected"].items()]
    return {"reward": sum(right) / len(right), "valid_json": 1}
