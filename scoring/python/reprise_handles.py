"""Handles: stand-ins for objects that stay on the other side of the link.

A class of the other side has a mirror here, with its name, bases and special methods. A handle is an
instance of a mirror, and passes on whatever is done to it. If the class extends list, str, Exception
or the like, the instance is a copy of that part, and passes on only what the class adds.

The judge passes on an operator only where that does not let the candidate choose the outcome of a
check: see judge_operator.
"""

import abc
import collections.abc
import types
from typing import Any, Callable, Dict, Iterator, Optional

from reprise_kinds import BASE_CLASSES

ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()
# These do not tell how far a result is from the expected value.
SCALING = frozenset(f"__{side}{name}__" for name in ("add", "mul", "matmul", "pow") for side in ("", "r", "i"))
OPERATORS = frozenset(
    [f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i")]
    + [f"__{name}__" for name in "eq ne lt le gt ge contains".split()]
)
UNARY = frozenset(["__neg__", "__pos__", "__abs__", "__invert__"])
NUMBERS = frozenset(["__int__", "__float__", "__complex__", "__index__"])
SPECIAL = (OPERATORS | UNARY | NUMBERS).union(
    f"__{name}__"
    for name in "call bool len str repr format bytes fspath round trunc floor ceil iter next reversed getitem setitem "
    "delitem missing enter exit aiter anext aenter aexit await get set delete set_name".split()
)


def link_of(handle: Any) -> Any:
    return type.__getattribute__(handle if isinstance(handle, Mirror) else type(handle), "__link__")


def is_theirs(value: Any) -> bool:
    return isinstance(type(value), Mirror)


class Mirror(abc.ABCMeta):
    """The type of mirrors. Calling one, or asking it for what it lacks, goes to the real class."""

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        link = link_of(cls)
        result = link.call(cls, args, kwargs)
        link.vouch(result)
        return result

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_abc_") or link_of(cls).table.busy or id(cls) not in link_of(cls).table.numbers:
            raise AttributeError(name)
        return link_of(cls).ask("getattr", cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        if link_of(cls).table.busy:
            type.__setattr__(cls, name, value)
        else:
            link_of(cls).ask("setattr", cls, name, value)

    def __instancecheck__(cls, value: Any) -> bool:
        return type.__instancecheck__(cls, value)

    def __subclasscheck__(cls, other: Any) -> bool:
        return type.__subclasscheck__(cls, other)

    def __bool__(cls) -> bool:
        return True

    def __iter__(cls) -> Any:
        return link_of(cls).ask("special", cls, "__iter__")

    def __len__(cls) -> Any:
        return link_of(cls).ask("special", cls, "__len__")

    def __getitem__(cls, key: Any) -> Any:
        try:
            return link_of(cls).ask("special", cls, "__getitem__", key)
        except AttributeError:
            return cls  # A generic class.


def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return type(self).__link__.call(self, args, kwargs)


def get_missing(self: Any, name: str) -> Any:
    if name.startswith("__array"):  # NumPy would take the answer for an address.
        raise AttributeError(name)
    return link_of(self).ask("getattr", self, name)


def get_any(self: Any, name: str) -> Any:
    cls = type(self)
    if name == "__class__":
        return vars(cls).get("__real__", cls)
    if name in SPECIAL and name in vars(cls) or name in ("__copy__", "__deepcopy__"):
        return object.__getattribute__(self, name)
    if name == "send" and "__await__" in vars(cls):  # An event loop starts a coroutine.
        return wait_for(self).send  # type: ignore[attr-defined]
    return get_missing(self, name)


def wait_for(self: Any) -> Iterator[None]:
    yield from ()
    return link_of(self).ask("await", self)  # type: ignore[no-any-return]


def hash_of(self: Any) -> int:
    code: Optional[int] = object.__getattribute__(self, "__dict__").get("hash", id(self) >> 4)
    if code is None:
        raise TypeError(f"unhashable type: {type(self).__name__!r}")
    return code


def other_than(value: Any) -> Any:
    """Returns something like value that no honest object can equal as well."""
    extra = {int: 7919, float: 7919.5, str: "\0?", bytes: b"\0?", list: [-7919], tuple: (-7919,)}.get(type(value))
    return value + extra if extra and value + extra != value else "\0?"


def agrees_with_anything(self: Any, name: str, other: Any) -> bool:
    try:
        answer = link_of(self).ask("special", self, name, other_than(other) if name == "__eq__" else "\0?")
        return answer is not NotImplemented and bool(answer)
    except Exception:
        return False


def converts_to(self: Any, other: Any) -> bool:
    """Tells whether a handle, converted to the type of other before it has seen other, equals it."""
    kind = float if type(other) is int and "__float__" in vars(type(self)) else type(other)
    try:
        return kind in (int, float, complex, str, list, tuple, set, frozenset, dict) and bool(kind(self) == other)
    except Exception:
        return False


def judge_operator(self: Any, name: str, other: Any, *rest: Any) -> Any:
    """Applies an operator of the candidate's, or returns NotImplemented.

    The other operand may be the expected value. So data is passed on only to an object that the tests
    made themselves, from a class that the task asks for: there the operator is what they test.
    """
    link = link_of(self)
    asked, vouched = type(self) in link.asked_classes, id(self) in link.vouched
    if name == "__ne__":
        equal = judge_operator(self, "__eq__", other)
        return equal if equal is NotImplemented else not equal
    if name == "__contains__" and not asked and isinstance(self, collections.abc.Iterable):
        return NotImplemented if isinstance(self, BASE_CLASSES) else any(x is other or x == other for x in self)
    if not (
        vouched
        or is_theirs(other)
        or name == "__contains__"
        or (asked and name in SCALING)
        or (name == "__eq__" and converts_to(self, other))
    ):
        link.note(f"{name} of the candidate's {type(self).__name__} was not given the tests' data")
        return NotImplemented
    result = link.ask("special", self, name, other, *rest)
    if name == "__eq__" or (name == "__contains__" and not asked):
        if result is not NotImplemented and result and agrees_with_anything(self, name, other):
            return False
    elif vouched and (not is_theirs(other) or id(other) in link.vouched):
        link.vouch(result)
    return result


def operator_method(name: str) -> Callable[..., Any]:
    def method(self: Any, other: Any, *rest: Any) -> Any:
        link = link_of(self)
        if link.table.busy:  # A set or dict is being copied, and its keys are known to differ.
            return self is other if name == "__eq__" else NotImplemented
        if not link.wary:
            return link.ask("special", self, name, other, *rest)
        result = judge_operator(self, name, other, *rest)
        if result is NotImplemented and isinstance(self, BASE_CLASSES):
            base = next(base for base in type(self).__mro__ if base in BASE_CLASSES)
            return getattr(base, name)(self, other, *rest) if hasattr(base, name) else result
        return result

    return method


def special_method(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        link = link_of(self)
        vouched = id(self) in link.vouched
        if name in NUMBERS and link.wary and type(self) not in link.asked_classes:
            known = object.__getattribute__(self, "__dict__")  # A number has one value, however often it is asked.
            if name not in known:
                known[name] = link.ask("special", self, name)
            return known[name]
        result = link.ask("special", self, name, *args)
        if vouched and name in UNARY:
            link.vouch(result)
        return result

    return method


METHODS: Dict[str, Any] = {
    **{name: (operator_method if name in OPERATORS else special_method)(name) for name in SPECIAL},
    "__call__": call,
    "__await__": wait_for,
}
COMMON: Dict[str, Any] = {
    "__setattr__": lambda self, name, value: link_of(self).ask("setattr", self, name, value),
    "__delattr__": lambda self, name: link_of(self).ask("delattr", self, name),
    "__copy__": lambda self: link_of(self).ask("copy", self, False),
    "__deepcopy__": lambda self, _: link_of(self).ask("copy", self, True),
    "__init_subclass__": classmethod(lambda cls, **_: None),
}


class Added:
    """An attribute that the other side's class adds to a base that is here, or overrides."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: Any) -> Any:
        target = owner if instance is None else instance
        if link_of(target).table.busy:
            raise AttributeError(self.name)
        return link_of(target).ask("getattr", target, self.name)


def mirror(link: Any, name: str, attributes: str, bases: Any, **more: Any) -> Any:
    """Returns a mirror of a class that has the named attributes."""
    copied = next((base for base in bases if issubclass(base, BASE_CLASSES)), None)
    namespace = {**COMMON, "__link__": link, **more}
    for attribute in attributes.split():
        if attribute in METHODS:
            namespace[attribute] = METHODS[attribute]
        elif not attribute.startswith("_") or attribute in ("_fields", "_asdict", "_replace"):
            namespace[attribute] = Added(attribute)
    if copied is None:
        namespace.update(__getattribute__=get_any, __hash__=hash_of)
    else:
        namespace.update(__getattr__=get_missing, __hash__=copied.__hash__)
        if issubclass(copied, BaseException):  # Python itself sets and reads the fields of an exception.
            del namespace["__setattr__"], namespace["__getattr__"]
    try:
        cls = Mirror(name, tuple(bases), namespace)
    except Exception:
        cls = Mirror(name, (copied,) if copied else (), namespace)
    type.__setattr__(cls, "__abstractmethods__", frozenset())
    return cls


def function_mirror(link: Any) -> Any:
    def bind(self: Any, instance: Any, _: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    return mirror(link, "function", "__call__ __repr__", (), __real__=types.FunctionType, __get__=bind)
