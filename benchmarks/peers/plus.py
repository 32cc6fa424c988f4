"""Has EvalPlus grade samples, and prints how many pass: plus.py SAMPLES WORKERS."""

import contextlib
import json
import os
import sys

from evalplus.evaluate import evaluate

samples, workers = sys.argv[1:]
results = samples.replace(".jsonl", "_eval_results.json")
with contextlib.suppress(FileNotFoundError):
    os.remove(results)
evaluate("humaneval", samples, parallel=int(workers))
with open(results) as file:
    verdicts = [each for task in json.load(file)["eval"].values() for each in task]
print(sum(each["base_status"] == each["plus_status"] == "pass" for each in verdicts), flush=True)
# A thread of EvalPlus's would sleep for up to 20 seconds more.
os._exit(0)
