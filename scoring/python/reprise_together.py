"""The roles that run the candidate and the tests in one process, where the verdict can be forged."""

import contextlib
import importlib
import io
import os
import sys
from typing import Any, Dict, NoReturn

from reprise_objects import HOME
from reprise_run import (
    BROKEN,
    FAILED,
    OUT_OF_MEMORY,
    PASSED,
    UNTESTED,
    Request,
    explain,
    finish,
    lacks_module,
    load,
    new_home,
)
from reprise_tests import Tests, Untested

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


def run(request: Request, names: Dict[str, Any], report: int) -> NoReturn:
    """Ends with the verdict, and writes its reason to the descriptor report."""
    try:
        tests = Tests(request["tests"], "plain" in request)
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
        finish(OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED, explain(error, request["tests"]) + END, report)
    finish(PASSED, END, report)


def one_process(request: Request) -> None:
    """Runs them as Python runs a module. What they print is dropped."""
    report, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    # inspect finds the candidate's source there.
    source = ("" if request.get("whole") else request.get("prefix", "")) + request.get("code", "") + "\n"
    importlib.import_module("linecache").cache["<candidate>"] = (0, None, source.splitlines(True), "<candidate>")
    home = sys.modules[HOME] = sys.modules["__main__"] = new_home()
    run(request, vars(home), report)


class NoInput(io.StringIO):
    def read(self, *_: Any) -> NoReturn:
        raise OSError("there is no input")

    readline = readlines = read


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
