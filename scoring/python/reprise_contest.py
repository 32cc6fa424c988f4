"""The roles that run a contest's program on one test. The expected output is not here."""

import builtins
import importlib
import json
import os
import re
import resource
import sys
import types
from typing import Any, Dict

from reprise_run import Request, as_data, exit_now, keep_stdout, load

# LiveCodeBench's evaluator imports all the names of these modules for a solution, and then the modules.
STARRED = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
# APPS's adds these.
MODULES = "time fractions"
# How deep a program may recurse, by evaluator, and the stack that this takes.
DEPTH, DEFAULT_DEPTH, STACK = {"livecodebench": 50_000}, 1_000_000, 1 << 30


def make_prelude() -> Dict[str, Any]:
    names: Dict[str, Any] = {}
    for module in ["typing", *STARRED.split()]:
        exec(f"from {module} import *", names)
    names.update({module: importlib.import_module(module) for module in f"{STARRED} {MODULES}".split()})
    return {name: value for name, value in names.items() if name not in vars(builtins)}


PRELUDE = make_prelude()
WORD = re.compile(r"[A-Za-z_]\w*")


def prepare(request: Request) -> Dict[str, Any]:
    """Lifts Python's limits, and returns the names that the program may use without importing them."""
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    evaluator = request.get("evaluator", "")
    sys.setrecursionlimit(DEPTH.get(evaluator, DEFAULT_DEPTH))
    most = resource.getrlimit(resource.RLIMIT_STACK)[1]
    resource.setrlimit(resource.RLIMIT_STACK, (STACK if most == resource.RLIM_INFINITY else most, most))
    if evaluator == "codecontests":
        return {}
    code = request.get("code", "")
    names = {name: PRELUDE[name] for name in WORD.findall(code) if name in PRELUDE}
    if not evaluator and "np." in code and re.search(r"(?<![\w.])np\.", code) and not re.search(r"\bnp\b(?!\.)", code):
        names["np"] = importlib.import_module("numpy")
    return names


def program(request: Request) -> None:
    """Runs a program on standard input. Returning lets Python end its threads and flush its files."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    path = request["workdir"] + "/solution.py"
    vars(module).update(prepare(request), __file__=path)
    if "__file__" in request.get("code", ""):
        with open(path, "w", encoding="utf-8") as source:
            source.write(request["code"])
    try:
        load(request, vars(module))
    except SystemExit:
        if request.get("evaluator") != "livecodebench":  # That one goes by the output alone.
            raise


def function(request: Request) -> None:
    """Calls a function on the JSON array on standard input, and prints its result as JSON."""
    names, strict = prepare(request), request.get("evaluator") == "livecodebench"
    arguments, result = json.load(sys.stdin), keep_stdout()
    first = arguments[0] if arguments else None
    if not strict and isinstance(first, dict) and all(re.fullmatch(r"-?\d+", key) for key in first):
        arguments[0] = {int(key): value for key, value in first.items()}  # JSON has only text for keys.
    load(request, names)
    entry_point = request["entry_point"]
    solution = names.get("Solution")
    target = getattr(solution(), entry_point) if solution and hasattr(solution, entry_point) else names[entry_point]
    value = target(*arguments)
    text = json.dumps(value, default=as_data)
    if strict and json.loads(text) != (list(value) if isinstance(value, tuple) else value):
        os.write(2, f"{value!r:.200} is not made of lists, dicts, text and numbers".encode())
        exit_now(1)
    if "Infinity" in text:  # JSON has no word for it.
        text = re.sub(r'("(?:\\.|[^"\\])*")|Infinity', lambda match: match[1] or "1e999", text)
    print(text, file=result, flush=True)
    exit_now(0)
