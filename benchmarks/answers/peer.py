"""Has math-verify grade samples, and prints its verdicts as JSON: peer.py PROBLEMS SAMPLES WORKERS."""

import json
import sys
from multiprocessing import Pool

from math_verify import parse, verify


def grade(pair: tuple[str, str]) -> bool:
    answer, completion = pair
    return bool(verify(parse(f"${answer}$"), parse(completion)))


if __name__ == "__main__":
    problems, samples, workers = sys.argv[1:]
    with open(problems) as lines:
        answers = [json.loads(line)["answer"] for line in lines]
    with open(samples) as lines:
        pairs = [(answers[int(row["task_id"])], row["completion"]) for row in map(json.loads, lines)]
    with Pool(int(workers)) as pool:
        print(json.dumps(pool.map(grade, pairs)))
