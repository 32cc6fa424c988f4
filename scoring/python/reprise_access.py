"""What one side may do with the objects of the other.

The tests may do anything. The candidate may use what they have handed to it, and nothing that leads
to a frame or a namespace, where the expected values are.
"""

import copy
import types
from typing import Any, Callable, Dict, List

from reprise_handles import SPECIAL
from reprise_kinds import module
from reprise_objects import HOME

Operations = Dict[str, Callable[..., Any]]

# The modules whose objects lead nowhere by their public attributes, but for those in CLOSED.
OPEN = (HOME, "builtins", "re", "itertools", "functools", "operator", "collections", "collections.abc", "contextlib",
        "typing", "types", "_io", "csv", "_csv", "queue", "_thread", "urllib.parse", "array")  # fmt: skip
CLOSED = (types.FrameType, types.CodeType, types.ModuleType, types.TracebackType, types.CellType, super)
FRAME_PREFIXES = ("gi_", "cr_", "ag_")
READABLE = frozenset(
    "__name__ __qualname__ __doc__ __module__ __annotations__ __dict__ __code__ __signature__ __dataclass_fields__ "
    "__match_args__ __members__ _fields _asdict _replace _make".split()
)
event_loops: List[Any] = []


def call(function: Any, count: int, *rest: Any) -> Any:
    """The arguments after count are positional ones, then keywords, then their values."""
    if len(rest) == count:
        return function(*rest)
    middle = (len(rest) + count) // 2
    return function(*rest[:count], **dict(zip(rest[count:middle], rest[middle:])))


def special(target: Any, name: str, *args: Any) -> Any:
    if name not in SPECIAL:
        raise AttributeError(name)
    return getattr(type(target), name)(target, *args)


def get_attribute(target: Any, name: str) -> Any:
    """Also gives what inspect needs to know of a function."""
    if name == "__signature__" and callable(target):
        try:
            return module("inspect").signature(target)
        except ValueError:
            raise AttributeError(name) from None
    value = getattr(target, name)
    if isinstance(value, types.CodeType):
        names = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        return types.SimpleNamespace(
            co_name=value.co_name, co_flags=value.co_flags, co_argcount=value.co_argcount, co_varnames=names
        )
    return value


async def awaited(awaitable: Any) -> Any:
    return await awaitable


def drive(awaitable: Any) -> Any:
    """Runs an awaitable that needs nothing of an event loop."""
    coroutine = awaited(awaitable)
    try:
        while True:
            coroutine.send(None)
    except StopIteration as stop:
        return stop.value


def run_in_loop(awaitable: Any) -> Any:
    if not event_loops:
        event_loops.append(module("asyncio").new_event_loop())
    loop = event_loops[0]
    return drive(awaitable) if loop.is_running() else loop.run_until_complete(awaited(awaitable))


UNLIMITED: Operations = {
    "call": call, "special": special, "getattr": get_attribute, "setattr": setattr, "delattr": delattr,
    "copy": lambda target, deep: copy.deepcopy(target) if deep else copy.copy(target), "await": run_in_loop,
}  # fmt: skip


def is_open(value: Any) -> bool:
    return isinstance(value, type) or (type(value).__module__ in OPEN and not isinstance(value, CLOSED))


def is_public(target: Any, name: Any) -> bool:
    # A format string can name any attribute of its arguments.
    is_text = issubclass(target if isinstance(target, type) else type(target), str)
    return (
        type(name) is str
        and is_open(target)
        and not name.startswith(("_", *FRAME_PREFIXES))
        and not (is_text and name.startswith("format"))
    )


def limited(link: Any) -> Operations:
    """Returns the operations that the judge carries out for the candidate."""

    def refuse(target: Any, name: Any) -> AttributeError:
        link.note(f"the candidate was refused {name!s:.50} of the tests' {type(target).__name__}")
        return AttributeError(f"{type(target).__name__!r} object has no attribute {name!r}")

    def get(target: Any, name: Any) -> Any:
        if not (is_public(target, name) or (type(name) is str and name in READABLE and is_open(target))):
            raise refuse(target, name)
        value = get_attribute(target, name)
        if name == "__dict__":
            return {key: part for key, part in value.items() if is_public(target, key)}
        if name == "__signature__":  # A default may be the expected value.
            shown = [p if p.default is p.empty else p.replace(default=...) for p in value.parameters.values()]
            return value.replace(parameters=shown)
        return value

    def changing(operation: Callable[..., Any]) -> Callable[..., Any]:
        def change(target: Any, name: Any, *value: Any) -> Any:
            # The methods of a class of the tests may be what checks the candidate.
            cls = target if isinstance(target, type) else type(target)
            if not is_public(target, name) or isinstance(getattr(cls, name, None), types.FunctionType):
                raise refuse(target, name)
            return operation(target, name, *value)

        return change

    def only_lent(operation: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(target: Any, *rest: Any) -> Any:
            if not link.table.is_lent(target):
                raise refuse(target, "the use")
            return operation(target, *rest)

        return guarded

    own: Dict[str, Any] = {"getattr": get, "setattr": changing(setattr), "delattr": changing(delattr), "await": drive}
    return {verb: only_lent(operation) for verb, operation in {**UNLIMITED, **own}.items()}
