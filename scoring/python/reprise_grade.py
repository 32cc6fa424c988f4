"""What a fork of the warm interpreter does. Descriptor 3 holds a JSON object that names its role.

A fork copies each page of memory that it touches, and one call of a library's Python code touches
dozens. So all that can be is made before the fork, and the usual path calls only functions in C.
"""

import _signal
import builtins
import collections
import decimal
import fractions
import importlib
import io
import json
import os
import random
import re
import sys
import types
from typing import Any, Callable, Dict, NoReturn

from reprise_link import OPERATIONS, Handle, Link, RemoteError
from reprise_tests import Tests, Untested

Request = Dict[str, Any]

# Exit codes. No ordinary way of exiting gives PASSED.
FAILED, PASSED, OUT_OF_MEMORY, BROKEN, UNTESTED = 1, 40, 41, 42, 43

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
# Names that tests take from the candidate's imports. They get the real thing instead.
WELL_KNOWN = {
    **{name: getattr(collections, name) for name in ("Counter", "OrderedDict", "defaultdict", "deque")},
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
}
STANDARD_MODULES = getattr(sys, "stdlib_module_names", [*PRELOADED, "sys", "collections", "cmath"])
# What the official HumanEval evaluator takes away from a candidate.
DISABLED = {
    "builtins": "exit quit help",
    "os": "kill killpg system putenv remove removedirs rmdir unlink rename renames replace truncate fork "
    "forkpty setuid chdir fchdir getcwd chroot chmod fchmod lchmod chown fchown lchown lchflags",
    "shutil": "rmtree move chown",
    "subprocess": "Popen",
}

exit_now, write = os._exit, os.write
prelude: Dict[str, Any] = {}


def finish(code: int, message: str = "") -> NoReturn:
    write(2, message.encode("utf-8", "replace"))
    exit_now(code)


def fail(error: BaseException, tests: str) -> NoReturn:
    """Ends with the error, after the line of the tests at which it came."""
    line, traceback = "", error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename == "<tests>":
            line = tests.split("\n")[traceback.tb_lineno - 1].strip()[:500] + "\n"
        traceback = traceback.tb_next
    message = f"{line}{type(error).__name__}: {error}".rstrip(": ")
    finish(OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED, message)


def closed(prefix: str) -> types.CodeType:
    """Compiles code that may end in the header of the function to be completed."""
    try:
        return compile(prefix, "<prompt>", "exec")
    except SyntaxError:
        last = prefix.rstrip().rpartition("\n")[2]
        indent = last[: len(last) - len(last.lstrip())]
        return compile(f"{prefix.rstrip()}\n{indent} pass\n", "<prompt>", "exec")


def load(request: Request, names: Dict[str, Any]) -> None:
    """Runs a completion: after its prefix if it is a whole program, else as the prefix's end."""
    prefix, code = request.get("prefix", ""), request.get("code", "")
    if request.get("whole"):
        exec(closed(prefix), names)
        prefix = ""
    exec(compile(prefix + code + "\n", "<candidate>", "exec"), names)


def look_up(name: str) -> Any:
    if name not in candidate_names:
        raise NameError(f"name {name!r} is not defined")
    return candidate_names[name]


def start(request: Request) -> Any:
    load(request, candidate_names)
    return look_up(request["entry_point"])


candidate_names: Dict[str, Any] = {}
to_judge = Link({**OPERATIONS, "name": look_up}, lambda _: exit_now(0))


def candidate(request: Request) -> None:
    try:
        to_judge.answer(start, request)
        to_judge.wait()
    finally:
        exit_now(0)


def only_own(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Lets the candidate at the public attributes of the tests' own classes, and at nothing that
    leads to a frame or a namespace."""

    def guarded(target: Any, name: str, *rest: Any) -> Any:
        if type(name) is not str or name.startswith("_") or type(target).__module__ != "<tests>":
            raise AttributeError(name)
        return operation(target, name, *rest)

    return guarded


class Builtins(Dict[str, Any]):
    """The last place where the tests look for a name. Behind it is the candidate."""

    def __missing__(self, name: str) -> Any:
        if name in WELL_KNOWN:
            return WELL_KNOWN[name]
        if name in STANDARD_MODULES:
            return importlib.import_module(name)
        return to_candidate.ask("name", name)


judge_names: Dict[str, Any] = {"__builtins__": Builtins(vars(builtins)), "__name__": "<tests>"}
to_candidate = Link(
    {**OPERATIONS, "getattr": only_own(getattr), "setattr": only_own(setattr)}, lambda why: finish(FAILED, why)
)


def judge(request: Request) -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    names = judge_names
    try:
        exec(closed(request.get("prefix", "")), names)
        tests = Tests(request["tests"], "plain" in request)
    except Exception as error:
        finish(BROKEN, f"the task's own code does not run: {error!r}")
    try:
        entry = names[request["entry_point"]] = to_candidate.wait()
        tests.run(names)
        if type(entry) is Handle and not to_candidate.asked:
            raise Untested("the tests ran to their end without using the candidate")
    except Untested as error:
        finish(UNTESTED, str(error))
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and not isinstance(error, RemoteError):
            finish(BROKEN, f"the tests need a module that the image lacks: {error}")
        fail(error, request["tests"])
    finish(PASSED)


class NoInput(io.StringIO):
    def read(self, *_: Any) -> NoReturn:
        raise OSError("there is no input")

    readline = readlines = read


def official(request: Request) -> None:
    """Runs the candidate and the tests in one process, as the official evaluator does."""
    for module, disabled in DISABLED.items():
        if module in sys.modules or module in request.get("code", ""):
            for name in disabled.split():
                setattr(importlib.import_module(module), name, None)
    sys.stdin = sys.stdout = sys.stderr = NoInput()
    names: Dict[str, Any] = {}
    try:
        tests = Tests(request["tests"], "plain" in request)
        load(request, names)
        tests.run(names)
    except Untested as error:
        finish(UNTESTED, str(error))
    except BaseException as error:
        fail(error, request["tests"])
    finish(PASSED)


def allow_long_numbers() -> None:
    """Datasets of programs are older than Python's limit on the digits of a number."""
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)


def program(request: Request) -> None:
    """Runs a program on standard input. Returning lets Python end its threads and flush its files."""
    allow_long_numbers()
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(prelude)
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


ROLES = {role.__name__: role for role in (candidate, judge, official, program, function, grader)}
# What json.loads and random.seed come down to.
scan_json = vars(json.JSONDecoder())["scan_once"]
seed_random = getattr(super(random.Random, vars(random)["_inst"]), "seed")  # noqa: B009


def main() -> None:
    request = scan_json(os.pread(3, os.lseek(3, 0, os.SEEK_END), 0).decode(), 0)[0]
    os.close(3)
    seed_random(request["seed"])
    if request["role"] != "judge":
        if not os.access(request["workdir"], os.F_OK):
            os.mkdir(request["workdir"])
        os.chdir(request["workdir"])
    if request["role"] not in ("candidate", "judge"):
        os.close(4)
    ROLES[request["role"]](request)


def rehearse() -> None:
    """Has Python fill its caches for compiling and for the link, which every fork would do again."""
    link = Link(OPERATIONS, lambda why: finish(BROKEN, why))
    link.incoming, link.outgoing = os.pipe()
    names: Dict[str, Any] = {}
    for _ in range(12):
        load({"prefix": "from typing import List\ndef f(xs: List[int]):\n", "code": "    return [x + 1 for x in xs]"}, names)
        Tests("assert f([]) == []", plain=True).run(names)
        link.answer(names.get, "f")
        link.wait()
        link.answer(OPERATIONS["call"], names["f"], ([1, 2.5],), {})
        link.wait()
    os.close(link.incoming)
    os.close(link.outgoing)


for _name in PRELOADED:
    importlib.import_module(_name)
exec(APPS_PRELUDE, prelude)
rehearse()
