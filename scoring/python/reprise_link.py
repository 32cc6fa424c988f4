"""The link between the tests and the candidate: values cross as data, other objects as handles.

The judge's side trusts nothing that it receives. A pickle here can name no class or function, so
all that it can build is plain data, the few types in REBUILD, and handles.
"""

import array
import builtins
import collections
import datetime
import decimal
import fractions
import io
import operator
import os
import pickle
import types
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

LINK = 4
MAX_MESSAGE = 1 << 28

PLAIN = frozenset([type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset])


def default_dict(factory: Any, items: Any) -> Any:
    return collections.defaultdict(factory, items)


# How to take a value apart, and how to put it together again. A subclass crosses as the first entry
# that it inherits from, and so leaves its own methods behind.
REBUILD: Tuple[Tuple[Any, Callable[[Any], Any], Callable[..., Any]], ...] = (
    (collections.Counter, lambda v: (dict(v),), collections.Counter),
    (collections.OrderedDict, lambda v: (list(v.items()),), collections.OrderedDict),
    (collections.defaultdict, lambda v: (v.default_factory, dict(v)), default_dict),
    (collections.deque, lambda v: (list(v), v.maxlen), collections.deque),
    ((collections.ChainMap, types.MappingProxyType, dict), lambda v: (dict(v),), dict),
    (type({}.keys()), lambda v: (list(v),), lambda keys: dict.fromkeys(keys).keys()),
    (type({}.items()), lambda v: (list(v),), lambda items: dict(items).items()),
    (bytearray, lambda v: (bytes(v),), bytearray),
    (complex, lambda v: (v.real, v.imag), complex),
    (range, lambda v: (v.start, v.stop, v.step), range),
    (slice, lambda v: (v.start, v.stop, v.step), slice),
    (array.array, lambda v: (v.typecode, v.tolist()), array.array),
    (decimal.Decimal, lambda v: (str(v),), decimal.Decimal),
    (fractions.Fraction, lambda v: (v.numerator, v.denominator), fractions.Fraction),
    (datetime.datetime, lambda v: (v.isoformat(),), datetime.datetime.fromisoformat),
    (datetime.date, lambda v: (v.isoformat(),), datetime.date.fromisoformat),
    (datetime.time, lambda v: (v.isoformat(),), datetime.time.fromisoformat),
    (datetime.timedelta, lambda v: (v.days, v.seconds, v.microseconds), datetime.timedelta),
    (int, lambda v: (int.__add__(v, 0),), int),
    (float, lambda v: (float.__mul__(v, 1),), float),
    (str, lambda v: ("".join(v),), str),
    (bytes, lambda v: (bytes(v),), bytes),
    (list, lambda v: (list(v),), list),
    (set, lambda v: (list(v),), set),
    (frozenset, lambda v: (list(v),), frozenset),
    (tuple, lambda v: (getattr(v, "_fields", None), tuple(v)), lambda f, v: named_tuple(f, v)),
)
# Types that tests pass as arguments, as in check(values, int).
TYPES = (int, float, str, bool, list, tuple, dict, set, frozenset, bytes, complex)
MUTABLE = (list, dict, set, bytearray, collections.deque)


def named_tuple(fields: Any, values: Any) -> Any:
    if not fields:
        return tuple(values)
    return collections.namedtuple("Result", [str(f) for f in fields], rename=True)(*values)


class RemoteError(Exception):
    """An exception that was raised on the other side."""


class Handle:
    """Stands for an object on the other side.

    Comparison with data, membership and arithmetic are not passed on: they would show the other
    side what the tests expect, and let it choose the outcome.
    """

    __slots__ = ("_as_number", "_link", "_number")
    _link: "Link"
    _number: int
    _as_number: Dict[str, Any]

    def __init__(self, link: "Link", number: int) -> None:
        object.__setattr__(self, "_link", link)
        object.__setattr__(self, "_number", number)
        object.__setattr__(self, "_as_number", {})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__doc__"):
            raise AttributeError(name)
        return self._link.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.ask("setattr", self, name, value)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Handle and bool(self._link.ask("eq", self, other)))

    def __hash__(self) -> int:
        return self._number

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = self._link.ask("iter", self)
        return iterator

    def __instancecheck__(self, instance: Any) -> bool:
        return type(instance) is Handle and bool(self._link.ask("isinstance", instance, self))


def pass_on(operation: str) -> Callable[..., Any]:
    def method(self: Handle, *args: Any) -> Any:
        if operation not in ("int", "float"):
            return self._link.ask(operation, self, *args)
        if operation not in self._as_number:  # A number has one value, however often it is asked.
            self._as_number[operation] = self._link.ask(operation, self)
        return self._as_number[operation]

    return method


PASSED_ON: Dict[str, Callable[..., Any]] = {
    "bool": bool, "len": len, "next": next, "str": str, "repr": repr, "int": int, "float": float,
    "getitem": operator.getitem, "setitem": operator.setitem,
}  # fmt: skip
for _name in PASSED_ON:
    setattr(Handle, f"__{_name}__", pass_on(_name))


def call(function: Any, args: Any, kwargs: Any) -> Any:
    """Also returns the arguments that can change, so that the caller sees what was done to them."""
    return function(*args, **kwargs), [arg for arg in args if isinstance(arg, MUTABLE)]


OPERATIONS: Dict[str, Callable[..., Any]] = {
    **PASSED_ON, "call": call, "iter": iter, "eq": operator.eq, "isinstance": isinstance,
    "getattr": getattr, "setattr": setattr,
}  # fmt: skip


class Writer(pickle.Pickler):
    link: "Link"

    def persistent_id(self, value: Any) -> Any:
        return None if type(value) in PLAIN else self.link.describe(value)


class Reader(pickle.Unpickler):
    link: "Link"

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("only data can cross the link")

    def persistent_load(self, description: Any) -> Any:
        return self.link.rebuild(*description)


class Link:
    """One side of the link. lost is called, and must not return, when the other side is gone."""

    def __init__(self, operations: Dict[str, Callable[..., Any]], lost: Callable[[str], Any]) -> None:
        self.operations = operations
        self.lost = lost
        self.incoming = self.outgoing = LINK
        self.lent: Dict[int, Any] = {}
        self.numbers: Dict[int, int] = {}
        self.handles: Dict[int, Handle] = {}
        # What has been read beyond the last message.
        self.ahead = b""
        self.asked = False

    def describe(self, value: Any) -> Any:
        if type(value) is Handle:
            return ("yours", value._number)
        if type(value) is type and value in TYPES:
            return ("type", TYPES.index(value))
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return ("value", value.tolist())
        for index, (kind, take_apart, _) in enumerate(REBUILD):
            if isinstance(value, kind):
                return (index, take_apart(value))
        number = self.numbers.setdefault(id(value), len(self.numbers))
        self.lent[number] = value
        return ("mine", number)

    def rebuild(self, kind: Any, data: Any) -> Any:
        if kind == "mine":
            return self.handles.setdefault(data, Handle(self, int(data)))
        if kind == "yours":
            return self.lent[data]
        if kind == "type":
            return TYPES[data]
        return data if kind == "value" else REBUILD[kind][2](*data)

    def send(self, message: Any) -> None:
        buffer = io.BytesIO()
        buffer.write(b"size")
        writer = Writer(buffer, 4)
        writer.link = self
        writer.dump(message)
        data = buffer.getbuffer()
        data[:4] = (len(data) - 4).to_bytes(4, "big")
        try:
            while data:
                data = data[os.write(self.outgoing, data) :]
        except OSError:
            self.lost("the candidate exited")

    def read(self, size: int) -> bytes:
        """Returns fewer bytes only at the end."""
        pieces, have = [self.ahead], len(self.ahead)
        while have < size:
            piece = os.read(self.incoming, min(max(size - have, 448), 1 << 20))
            if not piece:
                break
            pieces.append(piece)
            have += len(piece)
        data = b"".join(pieces)
        self.ahead = data[size:]
        return data[:size]

    def receive(self) -> Any:
        try:
            size = int.from_bytes(self.read(4), "big")
            if not 0 < size <= MAX_MESSAGE:
                self.lost("the candidate sent too much" if size else "the candidate exited")
            reader = Reader(io.BytesIO(self.read(size)))
            reader.link = self
            kind, body = reader.load()
            return str(kind), tuple(body)
        except OSError:
            self.lost("the candidate exited")
        except Exception as error:
            self.lost(f"the candidate sent something unreadable: {error!r:.200}")

    def ask(self, operation: str, *args: Any) -> Any:
        self.asked = True
        self.send((operation, args))
        return self.wait()

    def wait(self) -> Any:
        """Returns the other side's answer, and meanwhile does what it asks."""
        while True:
            kind, body = self.receive()
            if kind == "value":
                return body[0]
            if kind == "error":
                raise remote_error(*body)
            self.answer(self.operations[kind], *body)

    def answer(self, operation: Callable[..., Any], *args: Any) -> None:
        try:
            self.send(("value", (operation(*args),)))
        except Exception as error:
            ancestor = next(c for c in type(error).__mro__ if vars(builtins).get(c.__name__) is c)
            self.send(("error", (ancestor.__name__, type(error).__name__, str(error)[:2000])))

    def call(self, function: Handle, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
        result, changed = self.ask("call", function, args, kwargs)
        mutable: List[Any] = [arg for arg in args if isinstance(arg, MUTABLE)]
        for old, new in zip(mutable, changed):
            if result is new:
                result = old
            if old != new:
                old.clear()
                (old.update if isinstance(old, (dict, set)) else old.extend)(new)
        return result


def remote_error(ancestor: str, name: str, message: str) -> BaseException:
    """Returns an exception that tests can catch by its built-in ancestor."""
    base: Optional[type] = getattr(builtins, ancestor, None)
    bases: Tuple[type, ...] = (RemoteError,)
    if isinstance(base, type) and issubclass(base, Exception) and base is not Exception:
        bases += (base,)
    try:
        error: BaseException = type(str(name), bases, {})(str(message))
    except TypeError:
        error = RemoteError(f"{name}: {message}")
    return error
