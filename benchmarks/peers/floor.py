"""Runs each reference in a bare fork, with no isolation and no record: floor.py PROBLEMS ATTEMPTS WORKERS."""

import gc
import gzip
import importlib
import json
import os
import sys

problems, attempts, workers = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
for module in ("typing", "math", "random", "string", "copy", "hashlib"):
    importlib.import_module(module)
with gzip.open(problems, "rt") if problems.endswith(".gz") else open(problems) as lines:
    programs = [
        f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\ncheck({task['entry_point']})"
        for task in map(json.loads, lines)
    ]
gc.freeze()
running = failures = 0
for program in programs * attempts:
    if running == workers:
        failures += os.wait()[1] != 0
        running -= 1
    if os.fork() == 0:
        status = 1
        try:
            exec(program, {})
            status = 0
        finally:
            os._exit(status)
    running += 1
failures += sum(os.wait()[1] != 0 for _ in range(running))
sys.exit(f"{failures} references failed" if failures else 0)
