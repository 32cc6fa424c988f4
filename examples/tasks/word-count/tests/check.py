"""Prints a reward for each part. None is named "reward", so the episode gets their mean."""

import json
import subprocess

PARTS = {
    "counting": ("b a b c b a", "b 3\na 2\n"),
    "case": ("Go go GO stop", "go 3\nstop 1\n"),
    "ties": ("pear fig apple", "apple 1\nfig 1\n"),
    "letters": ("über, über_2 ёж!", "über 2\nёж 1\n"),
}


def top_two(text: str) -> str:
    command = ["python3", "-X", "utf8", "words.py", "2"]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=False).stdout


print(json.dumps({name: int(top_two(text) == want) for name, (text, want) in PARTS.items()}))
