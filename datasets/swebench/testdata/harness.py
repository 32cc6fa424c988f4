"""Answers JSON lines with what the installed swebench package makes of them."""

import json
import sys
import tempfile
from importlib.metadata import version
from types import SimpleNamespace
from unittest.mock import MagicMock

for unused in ("datasets", "swebench.harness.modal_eval"):
    sys.modules[unused] = MagicMock()

from swebench.harness import grading
from swebench.harness.log_parsers import python as parsers

RELEASE_4 = version("swebench").startswith("4.")


def read(case):
    parser = getattr(parsers, case["Parser"])
    spec = SimpleNamespace(repo="pallets/flask", version="2.0", log_parser=case["Parser"])
    if RELEASE_4:
        grading.MAP_REPO_TO_PARSER[spec.repo] = parser
    with tempfile.NamedTemporaryFile() as log:
        log.write(case["Log"].encode())
        log.flush()
        try:
            statuses, valid = grading.get_logs_eval(spec, log.name)
        except IndexError:
            return {"Crashed": True}
    lists = {"FAIL_TO_PASS": case["FailToPass"], "PASS_TO_PASS": case["PassToPass"]}
    report = grading.get_eval_tests_report(statuses, lists)
    return {"Statuses": statuses, "Resolved": valid and grading.get_resolution_status(report) == "RESOLVED_FULL"}


def scripts(test_patch):
    from swebench.harness.constants.python import MAP_REPO_VERSION_TO_SPECS_PY
    from swebench.harness.test_spec.python import make_eval_script_list_py

    for repo, versions in MAP_REPO_VERSION_TO_SPECS_PY.items():
        for name, specs in versions.items():
            if repo in parsers.MAP_REPO_TO_PARSER_PY:
                row = {"repo": repo, "version": name, "test_patch": test_patch}
                lines = make_eval_script_list_py(row, specs, "testbed", "/testbed", "abcdef0", test_patch)
                same = [key for key, value in vars(parsers).items() if value is parsers.MAP_REPO_TO_PARSER_PY[repo]]
                yield {"Repo": repo, "Version": name, "Lines": lines, "Parsers": same}


print(json.dumps(RELEASE_4), flush=True)
for line in sys.stdin:
    case = json.loads(line)
    print(json.dumps(read(case) if isinstance(case, dict) else list(scripts(case))), flush=True)
