"""The roles that run the candidate and the tests in one process, where the verdict can be forged."""

import builtins
import contextlib
import importlib
import io
import os
import sys
import time
import types
from typing import Any, Dict, NoReturn

from reprise_objects import HOME
from reprise_run import BROKEN, PASSED, UNTESTED, Request, explain, finish, lacks_module, load, new_home
from reprise_shares import failure_code
from reprise_tests import FILE, Tests, Untested, execute, run_case

# Ends the output. Without it the exit code is the candidate's own, and means nothing.
END = "\x1eend"
# What the official HumanEval evaluator takes away from a candidate.
DISABLED = {
    "builtins": "exit quit help",
    "os": "kill killpg system putenv remove removedirs rmdir unlink rename renames replace truncate fork "
    "forkpty setuid chdir fchdir getcwd chroot chmod fchmod lchmod chown fchown lchown lchflags",
    "shutil": "rmtree move chown",
    "subprocess": "Popen",
}


class Suite(Tests):
    """Tests that define a unittest class, of which nothing else is run."""

    def __init__(self, request: Request) -> None:
        super().__init__("", plain=True, fraction="fraction" in request)
        self.code, self.name = compile(request["tests"], FILE, "exec"), request["suite"]

    def run(self, names: Dict[str, Any]) -> None:
        execute(self.code, names)
        if self.name not in names:
            raise Untested(f"the tests define no class {self.name}")
        ran = run_case(names[self.name], self.tally)
        if self.tally and self.tally.error is not None:
            raise self.tally.error
        if not ran:
            raise Untested(f"{self.name} ran no test")


def run(request: Request, names: Dict[str, Any], report: int) -> NoReturn:
    """Ends with the verdict, and writes its reason to the descriptor report."""
    try:
        tests = Suite(request) if "suite" in request else Tests(request["tests"], "plain" in request, "fraction" in request)
    except Exception as error:
        finish(BROKEN, f"the task's own code does not run: {error!r}{END}", report)
    try:
        load(request, names)
        tests.run(names)
    except Untested as error:
        finish(UNTESTED, f"{error}{END}", report)
    except BaseException as error:
        if lacks_module(error):
            finish(BROKEN, f"the tests need a module that the image lacks: {error}{END}", report)
        share = tests.share(error)
        finish(failure_code(error, share), explain(error, request["tests"]) + share + END, report)
    finish(PASSED, END, report)


def drop_output() -> int:
    """Returns a descriptor for the report, and sends all that is printed nowhere."""
    report, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    return report


def one_process(request: Request) -> None:
    """Runs them as Python runs a module."""
    report = drop_output()
    # inspect finds the candidate's source there.
    source = ("" if request.get("whole") else request.get("prefix", "")) + request.get("code", "") + "\n"
    importlib.import_module("linecache").cache["<candidate>"] = (0, None, source.splitlines(True), "<candidate>")
    home = sys.modules[HOME] = sys.modules["__main__"] = new_home()
    run(request, vars(home), report)


class NoInput(io.StringIO):
    def read(self, *_: Any) -> NoReturn:
        raise OSError("there is no input")

    readline = readlines = read


def suite(request: Request) -> None:
    """Runs them as BigCodeBench's evaluator does."""
    report = drop_output()
    os.environ.update(TZ="UTC", OMP_NUM_THREADS="1")
    time.tzset()
    vars(builtins).update(exit=None, quit=None)
    sys.stdin = sys.stdout = sys.stderr = NoInput()
    module = sys.modules["__test__"] = types.ModuleType("__test__")
    vars(module).update(__file__="__test__.py", sys=sys, os=os, environ=os.environ)
    run(request, vars(module), report)


def official(request: Request) -> None:
    """Runs them as the official evaluator does."""
    source = request.get("prefix", "") + request.get("code", "") + request["tests"]
    # That evaluator has loaded these before it disables what they need in order to load.
    for module in ("numpy", "multiprocessing", "tempfile"):
        if module in source:
            os.environ["OMP_NUM_THREADS"] = "1"
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
    for module, disabled in DISABLED.items():
        if module in sys.modules or module in request.get("code", ""):
            for name in disabled.split():
                setattr(importlib.import_module(module), name, None)
    sys.stdin = sys.stdout = sys.stderr = NoInput()
    run(request, {}, 2)
