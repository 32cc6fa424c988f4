"""Runs the user's grader as a task's verifier. The request is its input, and is in no file."""

import hmac
import json
import os
import random
import sys
from typing import Any

from reprise_user_grade import Message, graded, keep_private, task_folders
from reprise_user_load import load

RESULT = "/logs/verifier/reward.json"


def task_of(request: Message) -> Any:
    if "changed_task" not in request:
        return request["task"]
    import pickle

    return pickle.loads(bytes.fromhex(request["changed_task"]))


def main() -> None:
    request = json.loads(sys.stdin.buffer.read())
    keep_private()
    random.seed(request["seed"])
    folders = task_folders()
    sys.path[:] = [entry for entry in sys.path if entry not in folders]
    try:
        task = task_of(request)
    except (ImportError, AttributeError) as error:
        answer: Message = {
            "traceback": f"task holds an object of the tools' own ({error}): import their file in the grader"
        }
    else:
        answer = graded(request, task, folders, lambda file: load(file["name"], file["source"]))
    # A program that the grader has started could write this file too, but lacks the key.
    text = json.dumps(answer).encode()
    with open(RESULT, "wb") as file:
        file.write(hmac.digest(request["key"].encode(), text, "sha256") + text)
    sys.stdout.flush()
    os._exit(0)  # A thread of the grader's would keep it from ending.
