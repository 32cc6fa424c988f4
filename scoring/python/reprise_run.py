"""Loads a completion, and ends a grading with its verdict."""

import ctypes
import io
import os
import types
from typing import Any, Callable, Dict, NoReturn

from reprise_objects import HOME

Request = Dict[str, Any]

# Exit codes. No ordinary way of exiting gives PASSED.
FAILED, PASSED, OUT_OF_MEMORY, BROKEN, UNTESTED = 1, 40, 41, 42, 43

# This is os._exit, for which each fork would have to run the dynamic linker.
exit_now: Callable[[int], NoReturn] = ctypes.PyDLL(None)._exit  # type: ignore[assignment,unused-ignore]
write = os.write


def new_home() -> types.ModuleType:
    """Returns a module for the prompt to run in. Pickle and dataclasses need it in sys.modules."""
    home = types.ModuleType(HOME)
    home.__file__ = f"/workspace/{HOME}.py"
    return home


def finish(code: int, message: str = "", descriptor: int = 2) -> NoReturn:
    write(descriptor, message.encode("utf-8", "replace"))
    exit_now(code)


def keep_stdout() -> io.TextIOWrapper:
    """Returns standard output, and sends what anyone else prints to standard error."""
    kept = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)
    return kept


def as_data(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def explain(error: BaseException, tests: str) -> str:
    """Returns the error, after the line of the tests at which it came."""
    line, traceback = "", error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename == "<tests>":
            line = tests.split("\n")[traceback.tb_lineno - 1].strip()[:500] + "\n"
        traceback = traceback.tb_next
    try:
        text = str(error)[:2000]
    except BaseException:
        text = ""
    return f"{line}{type(error).__name__}: {text}".rstrip(": ")


def lacks_module(error: BaseException) -> bool:
    """Tells whether an import statement of the tests found no module."""
    files, traceback = [], error.__traceback__
    while traceback is not None:
        files.append(traceback.tb_frame.f_code.co_filename)
        traceback = traceback.tb_next
    return (
        isinstance(error, ModuleNotFoundError)
        and error.name is not None
        and "<tests>" in files
        and not {"<candidate>", "reprise_link"}.intersection(files)
    )


def closed(prefix: str) -> str:
    """Ends code that stops in the header of the function to be completed."""
    last = prefix.rstrip().rpartition("\n")[2]
    indent = last[: len(last) - len(last.lstrip())]
    return f"{prefix.rstrip()}\n{indent} pass\n"


def run_prefix(prefix: str, names: Dict[str, Any]) -> str:
    """Returns the code that it ran."""
    try:
        code = compile(prefix, "<prompt>", "exec")
    except SyntaxError:
        prefix = closed(prefix)
        code = compile(prefix, "<prompt>", "exec")
    exec(code, names)
    return prefix


def load(request: Request, names: Dict[str, Any]) -> None:
    """Runs a completion: after its prefix if it is a whole program, else as the prefix's end."""
    prefix, code = request.get("prefix", ""), request.get("code", "")
    if request.get("whole"):
        run_prefix(prefix, names)
        prefix = ""
    exec(compile(prefix + code + "\n", "<candidate>", "exec"), names)
