"""Runs the user's grader as a task's verifier. Without messages it only loads it."""

import json
import os
import random
import sys

from reprise_user_load import as_json, call_grader, function_of, load, own_traceback

RESULT = "/logs/verifier/reward.json"


def main() -> None:
    with open("/tests/request.json", encoding="utf-8") as file:
        request = json.load(file)
    random.seed(request["seed"])
    sys.path.append(os.getcwd())
    try:
        grade = function_of(load(request["grader"]["name"], request["grader"]["source"]), "grade", "task, completion")
        result = {}
        if "messages" in request:
            result["value"] = json.dumps(
                call_grader(grade, request["task"], request["completion"], request["messages"]), default=as_json
            )
    except Exception as error:
        result = {"traceback": own_traceback(error)[-65536:]}
    with open(RESULT, "w") as file:
        json.dump(result, file)
    sys.stdout.flush()
    os._exit(0)  # A thread of the grader's would keep it from ending.
