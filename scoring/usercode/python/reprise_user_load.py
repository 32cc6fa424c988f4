"""Loads the user's files as modules, and calls the grader of one."""

import builtins
import os
import sys
import types
from typing import Any, Callable, Dict, List, Optional


class ToolError(Exception):
    """What a tool raises to tell the model that its call was wrong."""


def load(name: str, source: str) -> types.ModuleType:
    """Runs a file as the module of its name, which is taken to lie in the working folder."""
    import linecache

    vars(builtins)["ToolError"] = ToolError
    module = types.ModuleType(name[: -len(".py")])
    module.__file__ = os.path.join(os.getcwd(), name)
    # A file called math.py or queue.py must not take the place of the module that others import.
    if module.__name__ in sys.modules or module.__name__ in getattr(sys, "stdlib_module_names", ()):
        module.__name__ = "user_" + module.__name__
    sys.modules[module.__name__] = module
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return module


def function_of(module: types.ModuleType, name: str, parameters: str) -> Callable[..., Any]:
    function: Optional[Callable[..., Any]] = getattr(module, name, None)
    if not callable(function):
        raise TypeError(f"it defines no function {name}({parameters})")
    return function


loops: List[Any] = []


def finished(result: Any) -> Any:
    """Returns a call's result, or that of the coroutine which it is. All of those share one event loop."""
    if not isinstance(result, types.CoroutineType):
        return result
    import asyncio

    if not loops:
        loops.append(asyncio.new_event_loop())
    return loops[0].run_until_complete(result)


def is_plain(function: Any) -> bool:
    """Tells whether a function's code has its parameters, so that the slow import of inspect can be spared."""
    return isinstance(function, types.FunctionType) and not hasattr(function, "__wrapped__")


def call_grader(grade: Callable[..., Any], task: Any, completion: str, messages: Any) -> Any:
    """Calls grade(task, completion), with messages too if it names that."""
    if messages is None or (is_plain(grade) and "messages" not in grade.__code__.co_varnames):
        return finished(grade(task, completion))
    import inspect

    names = list(inspect.signature(grade).parameters)
    if "messages" not in names:
        return finished(grade(task, completion))
    names.remove("messages")
    known: Dict[str, Any] = {"task": task, "completion": completion}
    arguments = {name: known.get(name, value) for name, value in zip(names, known.values())}
    return finished(grade(**arguments, messages=messages))


def own_traceback(error: BaseException) -> str:
    """Returns the traceback without the frames that called the user's code."""
    import traceback

    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith("reprise_"):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def as_json(value: Any) -> Any:
    """The default of json.dumps, for what a user's function may return."""
    import dataclasses
    import enum

    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "keys"):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    return list(value) if hasattr(value, "__next__") else str(value)
