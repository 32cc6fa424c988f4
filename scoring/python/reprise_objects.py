"""How everything crosses that is not a standard value: classes, functions and instances."""

import builtins
import enum
import sys
import types
from typing import Any, Dict, List, Optional

from reprise_arrays import VIEW
from reprise_handles import Mirror, function_mirror, mirror
from reprise_kinds import BASE_CLASSES, BASES, CLASSES, KINDS, Kind, Parts, class_of, flat, module, name_of, paired

# The module in which the prompt runs, with the candidate on one side and the tests on the other.
HOME = "solution"
# The judge takes these from its own side when the candidate names them. None of them can reach a
# namespace or a file. It also takes exceptions, and the classes of the values that cross as copies.
CLASS_MODULES = ("builtins", "collections.abc", "abc", "itertools", "numbers", "enum")
FUNCTION_MODULES = ("math", "_operator")
FUNCTIONS = ("len", "abs", "min", "max", "sum", "sorted", "any", "all")
# It imports these to find a class.
IMPORTED = "json.decoder statistics queue struct binascii _csv csv zlib configparser asyncio.exceptions".split()
# Exceptions of these would skip a test, or end the tests.
RUNNERS = ("unittest", "_pytest", "reprise", HOME)
UNNAMED = {
    name_of(cls): cls
    for cls in (type(None), types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType, types.FunctionType,
                types.MethodType, types.BuiltinFunctionType)
}  # fmt: skip
UNNAMED["re.Match"] = module("re").Match


def find(home: Any, path: Any) -> Any:
    value = home
    for name in str(path).split("."):
        value = getattr(value, name, None)
    return value


def find_safe(home: str, name: str) -> Any:
    """Returns the judge's own class or function of that name, if the candidate may choose it."""
    short = f"{home.partition('.')[0]}.{name}"
    if short in KINDS:
        return class_of(short)
    found = module(home) if home in IMPORTED or home == "numpy" else sys.modules.get(home)
    value = getattr(found, "__dict__", {}).get(name)
    if isinstance(value, types.BuiltinFunctionType):
        return value if home in FUNCTION_MODULES or (home == "builtins" and name in FUNCTIONS) else None
    if not isinstance(value, type) or value.__module__ != home or home.startswith(RUNNERS):
        return None
    is_scalar = home == "numpy" and issubclass(value, class_of("numpy.generic"))
    return value if home in CLASS_MODULES or is_scalar or issubclass(value, BaseException) else None


def is_named(value: Any) -> bool:
    """Tells whether a function or class can be imported."""
    home = getattr(getattr(value, "__objclass__", value), "__module__", None)
    return home != HOME and find(sys.modules.get(str(home)), getattr(value, "__qualname__", "")) is value


def attributes_of(cls: Any) -> str:
    """Names what a class has, beyond what it inherits from a type that crosses as a copy."""
    copied = next((base.__mro__ for base in cls.__mro__ if base in BASE_CLASSES), (object,))
    own = [base for base in cls.__mro__ if base not in copied and (base.__module__ != "builtins" or len(copied) == 1)]
    names = [name for base in own for name, value in vars(base).items() if value is not None or name[0] != "_"]
    return " ".join(names)


def slots_of(cls: Any) -> Dict[str, Any]:
    bases = [vars(base) for base in cls.__mro__ if "__slots__" in vars(base)]
    return {name: slot for base in bases for name, slot in base.items() if type(slot) is types.MemberDescriptorType}


def own_dict(value: Any) -> Dict[str, Any]:
    try:
        result: Dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return result


class Objects:
    """Chooses the kind of each value for one side of the link, and knows the kinds by their names.

    lent holds the kinds whose values the other side may call and inspect.
    """

    def __init__(self, link: Any) -> None:
        self.link = link
        self.prompt_classes: List[type] = []
        self.by_type: Dict[type, Kind] = {CLASSES[name]: KINDS[name] for name in BASES}
        del self.by_type[BaseException]
        self.stand_ins: Dict[Any, Any] = {}
        self.slots: Dict[Any, Dict[str, Any]] = {}
        self.function_mirror = function_mirror(link)
        self.function = Kind("function", lambda _: [], lambda _: object.__new__(self.function_mirror))
        self.handle = Kind("handle", self.handle_head, self.make_handle)
        self.cls = Kind("class", self.class_head, self.make_class)
        self.named = Kind("named", self.named_head, self.make_named)
        self.builtin = Kind("builtin", lambda v: [v.__name__], lambda _, name: find_safe("builtins", name))
        self.member = Kind("member", lambda v: [type(v), v._name_, v._value_], self.make_member)
        own = [self.function, self.handle, self.cls, self.named, self.builtin, self.member]
        self.lent = {self.function, self.handle, self.cls, self.named}
        for base in [None, *[KINDS[name] for name in BASES]]:
            own += [self.instance_kind(base, "copy"), self.instance_kind(base, "lent")]
            self.lent.add(own[-1])
        self.kinds = {**KINDS, **{kind.name: kind for kind in own}}
        self.classes = {**CLASSES, **dict.fromkeys(kind.name for kind in own)}

    def kind_of(self, value: Any) -> Kind:
        cls = type(value)
        if cls is types.FunctionType and value.__module__ == HOME:
            return self.function
        if issubclass(cls, type):
            return self.builtin if vars(builtins).get(value.__name__) is value else self.cls
        names = [name_of(base) for base in cls.__mro__]
        name = "numpy.generic" if "numpy.generic" in names else next((name for name in names if name in KINDS), "")
        shared = cls in self.prompt_classes
        if issubclass(cls, enum.Enum) and (shared or (self.link.wary and is_named(cls))):
            return self.member
        if name in BASES or (shared and not name):
            kind = self.kinds[f"{'copy' if shared or cls.__module__ == 'builtins' else 'lent'} {name}"]
        elif name == "numpy.ndarray":
            self.link.note("a NumPy array was copied")
            base = value.base
            is_view = type(base) is cls and id(base) in self.link.table.numbers and base.flags.forc
            return VIEW if is_view and value.size and not (value.dtype.hasobject or base.dtype.hasobject) else KINDS[name]
        elif name and (name == names[0] or cls.__module__ != HOME):
            kind = KINDS[name]
        elif isinstance(value, types.ModuleType) or (callable(value) and is_named(value)):
            return self.named
        else:
            return self.function if cls is types.FunctionType else self.handle
        self.by_type[cls] = kind
        return kind

    def handle_head(self, value: Any) -> Parts:
        self.link.lending(value)
        try:
            code = hash(value)
        except Exception:
            code = None
        cls = type(value)
        return [cls, "" if cls.__module__ == HOME else attributes_of(cls), code]

    def make_handle(self, _: Any, cls: Any, attributes: str, code: Any) -> Any:
        self.link.note(f"a {cls.__name__} stayed in the candidate's process")
        if not isinstance(cls, Mirror) or issubclass(cls, BASE_CLASSES):
            if cls not in self.stand_ins:
                self.stand_ins[cls] = mirror(self.link, cls.__name__, attributes, (), __real__=cls)
            cls = self.stand_ins[cls]
        handle = object.__new__(cls)
        own_dict(handle)["hash"] = None if code is None else int.__index__(code)
        return handle

    def class_head(self, cls: Any) -> Parts:
        bases = [base for base in cls.__bases__ if base is not object]
        doc = cls.__doc__ if cls.__module__ == HOME and isinstance(cls.__doc__, str) else None
        return [str(cls.__module__), cls.__qualname__, cls.__name__, doc, attributes_of(cls), *bases]

    def make_class(self, _: Any, home: str, path: str, name: str, doc: Any, attributes: str, *bases: Any) -> Any:
        real = UNNAMED.get(f"{home}.{path}") or self.look_up(home, path)
        if isinstance(real, type):
            return real
        self.link.note(f"the class {name} stayed in the candidate's process")
        usable = [
            base
            for base in bases
            if isinstance(base, Mirror)
            or base in self.prompt_classes
            or issubclass(base, BASE_CLASSES)
            or base.__module__ in ("collections.abc", "abc", "numbers")
        ]
        cls = mirror(self.link, name, attributes, usable, __module__=home, __qualname__=path, __doc__=doc)
        if not self.link.wary and home == HOME:  # In one process, the candidate could name a class of the tests.
            vars(sys.modules[HOME]).setdefault(path, cls)
        return cls

    def look_up(self, home: str, path: str) -> Any:
        if self.link.wary:
            return find_safe(home, path)
        try:
            return None if home == HOME else find(module(home), path) if path else module(home)
        except ImportError:
            return None

    def named_head(self, value: Any) -> Parts:
        if isinstance(value, types.ModuleType):
            return [value.__name__, ""]
        return [getattr(value, "__objclass__", value).__module__, value.__qualname__]

    def make_named(self, _: Any, home: str, path: str) -> Any:
        return self.look_up(home, path) or object.__new__(self.function_mirror)

    def make_member(self, _: Any, cls: Any, name: Any, value: Any) -> Any:
        if not issubclass(cls, enum.Enum) or (self.link.wary and cls not in self.prompt_classes):
            raise TypeError("not an enum of the prompt")
        return cls[name] if name in cls.__members__ else cls(value)

    def instance_kind(self, base: Optional[Kind], how: str) -> Kind:
        """Returns the kind of instances that extend base, or only object.

        The attributes of a "copy" cross with it. Those of one that is "lent" stay, unless it is an exception.
        """
        has_attributes = how == "copy" or base is KINDS["builtins.BaseException"]

        def head(value: Any) -> Parts:
            return [type(value), *(base.head(value) if base else [])]

        def make(_: Any, cls: Any, *parts: Any) -> Any:
            is_error = issubclass(cls, BaseException)
            if not (is_error or isinstance(cls, Mirror) or cls in self.prompt_classes):
                if self.link.wary and not issubclass(cls, BASE_CLASSES):
                    raise TypeError(f"{cls.__name__} is not the prompt's")
            elif not is_error:
                self.link.note(f"a {cls.__name__} was copied")
            return base.make(cls, *parts) if base else object.__new__(cls)

        def body(value: Any) -> Parts:
            attributes = self.attributes(value) if has_attributes else []
            return [len(attributes), *attributes, *(base.body(value) if base and base.body else [])]

        def fill(value: Any, parts: Parts) -> None:
            if has_attributes:
                self.set_attributes(value, dict(paired(parts[1 : 1 + parts[0]])))
            if base and base.fill:
                base.fill(value, parts[1 + parts[0] :])

        return Kind(f"{how} {base.name if base else ''}", head, make, body, fill, base.hint if base else None)

    def attributes(self, value: Any) -> Parts:
        cls = type(value)
        if cls not in self.slots:
            self.slots[cls] = slots_of(cls)
        parts = flat(own_dict(value).items())
        for name, slot in self.slots[cls].items():
            try:
                parts += [name, slot.__get__(value)]
            except AttributeError:
                continue
        return parts

    def set_attributes(self, value: Any, attributes: Dict[str, Any]) -> None:
        cls = type(value)
        if cls not in self.slots:
            self.slots[cls] = slots_of(cls)
        for name, slot in self.slots[cls].items():
            slot.__set__(value, attributes.get(name))
            if attributes.pop(name, slot) is slot:
                slot.__delete__(value)
        own = own_dict(value)
        if self.link.wary and not isinstance(cls, Mirror):  # The candidate may not hide the class's methods.
            for name in [name for name in attributes if callable(getattr(cls, name, None))]:
                if attributes[name] is not own.get(name) and name not in getattr(cls, "__dataclass_fields__", ()):
                    self.link.note(f"the candidate replaced the method {name} of a {cls.__name__}")
                    del attributes[name]
        own.clear()
        own.update(attributes)
