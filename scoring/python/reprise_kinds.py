"""The standard types that cross the link as copies, and how each is taken apart and put together.

The judge calls make and fill with whatever the candidate sends. So none of them may run code, look
up a name or open a file that its arguments choose.
"""

import collections
import importlib
import itertools
import types
from typing import Any, Callable, Dict, List, Optional

import reprise_sets

Parts = List[Any]
module = importlib.import_module


class Kind:
    """How values of one type cross.

    head(value) returns the parts from which make(cls, *head) creates a copy. A value that can change
    also has a body, which fill(copy, body) puts into the copy, and which may lead back to the value.
    A body holds only text, numbers and objects that the value holds, so that two can be compared.
    hint(value) is added to the body only when it is sent.
    """

    __slots__ = ("body", "fill", "head", "hint", "make", "name")

    def __init__(
        self,
        name: str,
        head: Callable[[Any], Parts],
        make: Callable[..., Any],
        body: Optional[Callable[[Any], Parts]] = None,
        fill: Any = None,
        hint: Optional[Callable[[Any], Any]] = None,
    ) -> None:
        self.name, self.head, self.make, self.body, self.fill, self.hint = name, head, make, body, fill, hint


# By the module and name of the type, so that no module is imported before it is needed.
KINDS: Dict[str, Kind] = {}
CLASSES: Dict[str, Any] = {}


def name_of(cls: type) -> str:
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


def class_of(name: str) -> Any:
    if name not in CLASSES:
        home, _, last = name.partition(".")
        CLASSES[name] = getattr(module(home), last)
    return CLASSES[name]


def define(names: Any, *how: Any) -> None:
    """Takes a class, or names of classes."""
    if isinstance(names, type):
        CLASSES[name_of(names)] = names
        names = name_of(names)
    for name in names.split():
        KINDS[name] = Kind(name, *how)


def fields(names: str) -> Callable[[Any], Parts]:
    return lambda value: [getattr(value, name) for name in names.split()]


def construct(cls: Any, *head: Any) -> Any:
    return cls(*head)


def nothing(_: Any) -> Parts:
    return []


def flat(pairs: Any) -> Parts:
    return list(itertools.chain.from_iterable(pairs))


def paired(parts: Parts) -> Any:
    return zip(parts[::2], parts[1::2])


def as_text(data: Any) -> str:
    return str(data, "latin-1")


def as_bytes(text: str) -> bytes:
    return str.encode(text, "latin-1")


# Containers. A subclass may have overridden anything, so these call the methods of the base.


def fill_list(value: Any, body: Parts) -> None:
    list.__setitem__(value, slice(None), body)


def dict_body(value: Any) -> Parts:
    return flat(dict.items(value))


def fill_dict(value: Any, body: Parts) -> None:
    # Clearing a dict in which only values have changed would disturb a loop over it.
    if len(body) != 2 * dict.__len__(value) or list(dict.keys(value)) != body[::2]:
        dict.clear(value)
    dict.update(value, paired(body))


def fill_ordered(value: Any, body: Parts) -> None:
    collections.OrderedDict.clear(value)
    for key, item in paired(body):
        collections.OrderedDict.__setitem__(value, key, item)


def fill_default(value: Any, body: Parts) -> None:
    object.__setattr__(value, "default_factory", body[0])
    fill_dict(value, body[1:])


def make_deque(cls: Any, maxlen: Any) -> Any:
    value = collections.deque.__new__(cls)
    collections.deque.__init__(value, (), maxlen)
    return value


def fill_deque(value: Any, body: Parts) -> None:
    collections.deque.clear(value)
    collections.deque.extend(value, body)


def define_container(base: Any, body: Any, fill: Any, *hint: Any) -> None:
    define(base, nothing, base.__new__, body, fill, *hint)


define_container(list, list.copy, fill_list)
define_container(dict, dict_body, fill_dict)
define_container(collections.Counter, dict_body, fill_dict)
define_container(collections.OrderedDict, lambda v: flat(collections.OrderedDict.items(v)), fill_ordered)
define_container(collections.defaultdict, lambda v: [v.default_factory, *dict_body(v)], fill_default)
define_container(bytearray, lambda v: [as_text(v)], lambda v, b: bytearray.__init__(v, as_bytes(b[0])))
define_container(
    set, lambda v: list(set.__iter__(v)), lambda v, b: reprise_sets.arrange(v, b[:-1], b[-1]), reprise_sets.layout
)
define(collections.deque, fields("maxlen"), make_deque, lambda v: list(collections.deque.__iter__(v)), fill_deque)
define(frozenset, lambda v: [reprise_sets.layout(v), *frozenset.__iter__(v)], reprise_sets.frozen)
define(tuple, lambda v: list(tuple.__iter__(v)), lambda cls, *items: tuple.__new__(cls, items))
define(int, lambda v: [int.__format__(v, "x")], lambda cls, digits: int.__new__(cls, digits, 16))
define(float, lambda v: [float.__repr__(v)], float.__new__)
define(str, lambda v: [str.__str__(v)], str.__new__)
define(bytes, lambda v: [as_text(v)], lambda cls, text: bytes.__new__(cls, as_bytes(text)))
define(complex, fields("real imag"), complex.__new__)

# Exceptions. AttributeError.obj is left out: it may be an object that the tests never handed over.
ERROR_FIELDS = (
    "args __cause__ __context__ __suppress_context__ errno strerror filename filename2 value code name path "
    "msg lineno offset text encoding object start end reason".split()
)


def error_fields(value: Any) -> Any:
    """Yields the descriptors of the fields that built-in exceptions keep outside __dict__."""
    for base in type(value).__mro__:
        if base.__module__ == "builtins":
            yield from [field for name, field in vars(base).items() if name in ERROR_FIELDS]


def fill_error(value: Any, body: Parts) -> None:
    for field, part in zip(error_fields(value), body):
        if field.__get__(value) is not part:  # A field that is set to None can change the message.
            field.__set__(value, part)


def make_error(cls: Any, *head: Any) -> Any:
    base = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    return base.__new__(cls, *head)


define(
    BaseException,
    lambda v: [v.message, v.exceptions] if any(c.__name__ == "BaseExceptionGroup" for c in type(v).__mro__) else [],
    make_error,
    lambda v: [field.__get__(v) for field in error_fields(v)],
    fill_error,
)

# A subclass of one of the types above keeps its class. A subclass of one below crosses as its base.
BASES = frozenset(KINDS)
BASE_CLASSES = tuple(CLASSES.values())


def fill_attributes(value: Any, body: Parts) -> None:
    vars(value).clear()
    vars(value).update((name, part) for name, part in paired(body) if not hasattr(type(value), name))


def stream_body(value: Any) -> Parts:
    if value.closed:
        return []
    content, *rest, _ = value.__getstate__()
    return [content if isinstance(content, str) else as_text(content), *rest]


def fill_stream(value: Any, body: Parts) -> None:
    if not body:
        value.close()
    else:
        value.__setstate__((body[0] if isinstance(value, module("io").StringIO) else as_bytes(body[0]), *body[1:], None))


def fill_array(value: Any, body: Parts) -> None:
    del value[:]
    value.frombytes(as_bytes(body[0]))


def make_field(_: Any, name: Any, annotation: Any, is_field: Any) -> Any:
    dataclasses = module("dataclasses")
    field = dataclasses.field()
    field.name, field.type, field._field_type = name, annotation, dataclasses._FIELD if is_field else None
    return field


def make_parameter(cls: Any, name: Any, kind: Any, default: Any, annotation: Any) -> Any:
    return cls(name, kind, default=default[0] if default else cls.empty, annotation=(annotation or [cls.empty])[0])


def parameter_head(value: Any) -> Parts:
    return [value.name, int(value.kind), *[() if p is value.empty else (p,) for p in (value.default, value.annotation)]]


def signature_head(value: Any) -> Parts:
    returns = () if value.return_annotation is value.empty else (value.return_annotation,)
    return [returns, *value.parameters.values()]


def with_fold(cls: Any, fold: Any, *head: Any) -> Any:
    return cls(*head, fold=fold)


def define_views(of: Any) -> None:
    define(type(of().keys()), list, lambda _, *keys: of.fromkeys(keys).keys())
    define(type(of().values()), list, lambda _, *values: of(enumerate(values)).values())
    define(type(of().items()), flat, lambda _, *parts: of(paired(list(parts))).items())


define_views(dict)
define_views(collections.OrderedDict)
define(types.MappingProxyType, lambda v: [dict(v)], construct)
define(types.TracebackType, nothing, lambda _: None)
define(type(...), nothing, lambda _: ...)
define(type(NotImplemented), nothing, lambda _: NotImplemented)
define("builtins.range builtins.slice", fields("start stop step"), construct)
define(memoryview, lambda v: [v.tobytes() if v.readonly else bytearray(v)], construct)
define(
    "types.SimpleNamespace argparse.Namespace collections.ChainMap collections.UserList collections.UserDict",
    nothing, construct, lambda v: flat(vars(v).items()), fill_attributes,
)  # fmt: skip
define("collections.UserString", fields("data"), construct)
define("array.array", fields("typecode"), construct, lambda v: [as_text(v.tobytes())], fill_array)
define("_io.StringIO _io.BytesIO", nothing, construct, stream_body, fill_stream)
define(
    "random.Random", nothing, construct,
    lambda v: [v.VERSION, v.gauss_next, *v.getstate()[1]], lambda v, b: v.setstate((b[0], tuple(b[2:]), b[1])),
)  # fmt: skip
define(
    "decimal.Decimal uuid.UUID pathlib.PosixPath pathlib.PurePosixPath pathlib.PureWindowsPath "
    + " ".join(f"ipaddress.IPv{v}{what}" for v in "46" for what in ("Address", "Network", "Interface")),
    lambda v: [str(v)],
    construct,
)
define("fractions.Fraction", fields("numerator denominator"), construct)
define("datetime.datetime", fields("fold year month day hour minute second microsecond tzinfo"), with_fold)
define("datetime.time", fields("fold hour minute second microsecond tzinfo"), with_fold)
define("datetime.date", fields("year month day"), construct)
define("datetime.timedelta", fields("days seconds microseconds"), construct)
define("datetime.timezone", lambda v: list(v.__getinitargs__()), construct)
define("zoneinfo.ZoneInfo", fields("key"), construct)
define("re.Pattern", fields("pattern flags"), lambda _, *head: module("re").compile(*head))
define("time.struct_time", lambda v: [(*v, v.tm_zone, v.tm_gmtoff)], construct)
define("dataclasses.Field", lambda v: [v.name, v.type, v._field_type.name == "_FIELD"], make_field)
define("inspect.Parameter", parameter_head, make_parameter)
define("inspect.Signature", signature_head, lambda cls, r, *p: cls(p, return_annotation=(r or [cls.empty])[0]))
