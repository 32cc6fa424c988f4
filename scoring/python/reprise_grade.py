"""What a fork of the warm interpreter does. Descriptor 3 holds a JSON object that names its role.

A fork copies each page of memory that it touches, and one call of a library's Python code touches
dozens. So all that can be is made before the fork, and the usual path calls only functions in C.
"""

import importlib
import io
import json
import os
import random
import re
import sys
import types
from typing import Any, Dict

from reprise_apart import candidate, judge, rehearse
from reprise_link import scan_json
from reprise_run import BROKEN, PASSED, Request, exit_now, finish, load
from reprise_together import official, one_process

# Loaded once, so that no episode pays for them.
PRELOADED = "typing math re string itertools functools heapq bisect copy operator".split()
# What APPS solutions use without importing it.
APPS_PRELUDE = """
import sys, time, itertools, collections, math, fractions, random, heapq, bisect, re, string, functools
from itertools import accumulate, product, permutations, combinations
from collections import Counter, OrderedDict, deque, defaultdict, ChainMap
from functools import lru_cache, reduce
from math import sqrt, sin, cos, tan, ceil, fabs, floor, gcd, exp, log, log2, inf
from heapq import heappush, heappop, heapify
from typing import List, Tuple, Dict, Set, Optional
"""
prelude: Dict[str, Any] = {}


def allow_long_numbers() -> None:
    """Datasets of programs are older than Python's limit on the digits of a number."""
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)


def program(request: Request) -> None:
    """Runs a program on standard input. Returning lets Python end its threads and flush its files."""
    allow_long_numbers()
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(prelude, __file__=request["workdir"] + "/solution.py")
    load(request, vars(module))


def keep_stdout() -> io.TextIOWrapper:
    """Returns standard output, and sends what anyone else prints to standard error."""
    kept = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)
    return kept


def as_data(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def function(request: Request) -> None:
    """Calls a function on the JSON array on standard input, and prints its result as JSON."""
    allow_long_numbers()
    arguments, result, names = json.load(sys.stdin), keep_stdout(), dict(prelude)
    first = arguments[0] if arguments else None
    if isinstance(first, dict) and all(re.fullmatch(r"-?\d+", key) for key in first):
        arguments[0] = {int(key): value for key, value in first.items()}  # JSON has only text for keys.
    load(request, names)
    entry_point = request["entry_point"]
    solution = names.get("Solution")
    target = getattr(solution(), entry_point) if solution and hasattr(solution, entry_point) else names[entry_point]
    text = json.dumps(target(*arguments), default=as_data)
    if "Infinity" in text:  # JSON has no word for it.
        text = re.sub(r'("(?:\\.|[^"\\])*")|Infinity', lambda match: match[1] or "1e999", text)
    print(text, file=result, flush=True)
    exit_now(0)


def grader(request: Request) -> None:
    """Calls the user's grade(task, completion), and prints its result as JSON. Without a task it only loads it."""
    result = keep_stdout()
    module = sys.modules["grader"] = types.ModuleType("grader")
    try:
        exec(compile(request["tests"], "grader.py", "exec"), vars(module))
        if not callable(getattr(module, "grade", None)):
            raise TypeError("it defines no function grade(task, completion)")
        if "task" in request:
            reward = module.grade(request["task"], request.get("code", ""))
            print(json.dumps(reward, default=as_data), file=result, flush=True)
    except Exception:
        sys.stdout.flush()
        finish(BROKEN, importlib.import_module("traceback").format_exc())
    sys.stdout.flush()
    finish(PASSED)


ROLES = {role.__name__: role for role in (candidate, judge, official, one_process, program, function, grader)}
# What random.seed comes down to.
seed_random = getattr(super(random.Random, vars(random)["_inst"]), "seed")  # noqa: B009


def main() -> None:
    request = scan_json(os.pread(3, os.lseek(3, 0, os.SEEK_END), 0).decode(), 0)[0]
    os.close(3)
    seed_random(request["seed"])
    os.register_at_fork(after_in_child=random.seed)
    if request["role"] != "judge":
        if not os.access(request["workdir"], os.F_OK):
            os.mkdir(request["workdir"])
        os.chdir(request["workdir"])
    if request["role"] not in ("candidate", "judge"):
        os.close(4)
    ROLES[request["role"]](request)


for _name in PRELOADED:
    importlib.import_module(_name)
exec(APPS_PRELUDE, prelude)
rehearse()
