from typing import Any


def grade(task: dict[str, Any], completion: str) -> float:
    return 1.0 if "good" in completion else 0.25
