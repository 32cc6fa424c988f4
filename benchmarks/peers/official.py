"""Has the official evaluator grade the references: official.py PROBLEMS ATTEMPTS WORKERS FOLDER."""

import sys

from human_eval.data import read_problems, write_jsonl
from human_eval.evaluation import evaluate_functional_correctness

problems, attempts, workers, folder = sys.argv[1:]
samples = f"{folder}/references.jsonl"
rows = [{"task_id": name, "completion": task["canonical_solution"]} for name, task in read_problems(problems).items()]
write_jsonl(samples, rows * int(attempts))
scores = evaluate_functional_correctness(samples, [1], int(workers), 3.0, problems)
sys.exit(0 if scores["pass@1"] == 1 else f"not every reference passed: {scores}")
