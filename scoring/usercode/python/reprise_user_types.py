"""Turns a parameter's annotation into a JSON Schema, and a reader that checks and converts a model's value."""

import collections.abc
import enum
import inspect
import json
import sys
import types
import typing
from typing import Any, Callable, Dict, List, Sequence, Tuple

Schema = Dict[str, Any]
Reader = Callable[[Any], Any]
Shape = Tuple[Schema, Reader]
# A name, an annotation and a default, which is EMPTY if the field is required and UNSET if it has none to show.
Field = Tuple[str, Any, Any]

EMPTY, UNSET = inspect.Parameter.empty, object()
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
LISTS = (list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection, tuple, set, frozenset)
# The classes that are written as text, by their module and name, with the method that reads one.
TEXTS = {
    "datetime.date": "fromisoformat",
    "datetime.datetime": "fromisoformat",
    "datetime.time": "fromisoformat",
    "decimal.Decimal": "",
    "pathlib.Path": "",
    "uuid.UUID": "",
}


class BadArgument(Exception):
    """A value of the model's that does not fit. The text is for the model."""


def expect(holds: bool, what: str, value: Any) -> None:
    if not holds:
        raise BadArgument(f"must be {what}, not {json.dumps(value)[:100]}")


def within(place: str, read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except BadArgument as error:
        raise BadArgument(f"{place} {error}") from None


def hints_of(owner: Any, names: Any = None) -> Dict[str, Any]:
    extras = {"include_extras": True} if sys.version_info >= (3, 9) else {}
    return typing.get_type_hints(owner, names, **extras)  # type: ignore[arg-type]


def shape(annotation: Any) -> Shape:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if hasattr(annotation, "__metadata__"):
        schema, read = shape(annotation.__origin__)
        notes = [getattr(note, "description", note) for note in annotation.__metadata__]
        text = " ".join(note for note in notes if isinstance(note, str))
        return ({**schema, "description": text} if text else schema), read
    if hasattr(annotation, "__supertype__"):
        return shape(annotation.__supertype__)
    if annotation in (Any, object, EMPTY):
        return {}, lambda value: value
    if origin in SCALARS:
        return scalar(origin)
    if origin is typing.Union or origin is getattr(types, "UnionType", UNSET):
        return union([shape(member) for member in arguments])
    if origin is typing.Literal:
        return choice([(member, member) for member in arguments])
    if origin is tuple and arguments and arguments[-1] is not ...:
        return fixed([shape(member) for member in arguments])
    if origin in LISTS:
        return array(shape(arguments[0] if arguments else Any), origin if origin in (tuple, set, frozenset) else list)
    if origin in (dict, collections.abc.Mapping):
        if arguments[:1] not in ((), (str,), (Any,)):
            raise TypeError("the keys of a model's object are str")
        return mapping(shape(arguments[1] if arguments else Any))
    if isinstance(origin, type):
        return instance(origin)
    raise TypeError(f"a model cannot give a value of {annotation!r}")


def scalar(kind: type) -> Shape:
    def read(value: Any) -> Any:
        if type(value) is int and kind is float and abs(value) < 1e308:
            return float(value)
        if type(value) is float and kind is int and value.is_integer():
            return int(value)
        expect(type(value) is kind, {int: "an integer", type(None): "null"}.get(kind, "a " + SCALARS[kind]), value)
        return value

    return {"type": SCALARS[kind]}, read


def union(members: List[Shape]) -> Shape:
    def read(value: Any) -> Any:
        complaints = []
        for _, member in members:
            try:
                return member(value)
            except BadArgument as error:
                complaints.append(str(error))
        raise BadArgument("; or it ".join(complaints))

    return {"anyOf": [schema for schema, _ in members]}, read


def choice(options: Sequence[Tuple[Any, Any]]) -> Shape:
    """Each option is a value in JSON, and what the function gets for it."""
    written = [value for value, _ in options]

    def read(value: Any) -> Any:
        found = [given for text, given in options if text == value and type(text) is type(value)]
        expect(bool(found), "one of " + json.dumps(written), value)
        return found[0]

    kinds = {SCALARS[type(value)] for value in written}
    return {**({"type": kinds.pop()} if len(kinds) == 1 else {}), "enum": written}, read


def array(item: Shape, collect: Any) -> Shape:
    def read(value: Any) -> Any:
        expect(isinstance(value, list), "an array", value)
        return built(collect, [within(f"at {i}", item[1], member) for i, member in enumerate(value)])

    return {"type": "array", "items": item[0]}, read


def fixed(items: List[Shape]) -> Shape:
    def read(value: Any) -> Any:
        expect(isinstance(value, list) and len(value) == len(items), f"an array of {len(items)} items", value)
        return tuple(within(f"at {i}", item[1], value[i]) for i, item in enumerate(items))

    schemas = [schema for schema, _ in items]
    return {"type": "array", "prefixItems": schemas, "items": {}, "minItems": len(items), "maxItems": len(items)}, read


def mapping(item: Shape) -> Shape:
    def read(value: Any) -> Any:
        expect(isinstance(value, dict), "an object", value)
        return {key: within(f"at {json.dumps(key)[:100]}", item[1], member) for key, member in value.items()}

    return {"type": "object", **({"additionalProperties": item[0]} if item[0] else {})}, read


def record(fields: List[Field]) -> Shape:
    """An object with the given members. A null for one that may be left out, and cannot be null, leaves it out."""
    shapes = {}
    for name, annotation, default in fields:
        try:
            schema, reader = shape(annotation)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        shapes[name] = ({**schema, "default": default} if type(default) in (str, int, bool) else schema), reader
    required = [name for name, _, default in fields if default is EMPTY]

    def read(value: Any) -> Dict[str, Any]:
        expect(isinstance(value, dict), "an object", value)
        for name in required:
            if name not in value:
                raise BadArgument(f'needs "{name}"')
        members = {}
        for name, member in value.items():
            if name not in shapes and member is None:  # A table has a null for each field of its other rows.
                continue
            if name not in shapes:
                raise BadArgument(f"takes no {json.dumps(name)[:100]}; it takes {json.dumps(list(shapes))}")
            try:
                members[name] = within(f'"{name}"', shapes[name][1], member)
            except BadArgument:
                if member is not None or name in required:
                    raise
        return members

    properties = {name: schema for name, (schema, _) in shapes.items()}
    return {"type": "object", "properties": properties, "required": required}, read


def built(make: Reader, value: Any) -> Any:
    """Returns what a class makes of a value, which it may refuse."""
    try:
        return make(value)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise BadArgument(f"is not valid: {error}") from None


def instance(kind: Any) -> Shape:
    if issubclass(kind, enum.Enum):
        return choice([(member.value, member) for member in kind])
    if hasattr(kind, "model_json_schema"):
        schema = kind.model_json_schema()
        return inlined(schema, schema.pop("$defs", {})), lambda value: built(kind.model_validate, value)
    if hasattr(kind, "__total__"):
        required = getattr(kind, "__required_keys__", kind.__annotations__ if kind.__total__ else ())
        return record(
            [(name, hint, EMPTY if name in required else UNSET) for name, hint in typing.get_type_hints(kind).items()]
        )
    if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields"):
        hints = hints_of(kind)
        schema, read = record(
            [(p.name, hints.get(p.name, Any), p.default) for p in inspect.signature(kind).parameters.values()]
        )
        return schema, lambda value: built(lambda members: kind(**members), read(value))
    method = TEXTS.get(kind.__module__.partition(".")[0] + "." + kind.__name__)
    if method is None:
        raise TypeError(f"a model cannot give a value of the class {kind.__name__}")
    schema, text = scalar(str)

    def parse(value: Any) -> Any:
        made = built(getattr(kind, method, kind), text(value))
        expect(getattr(made, "is_finite", lambda: True)(), "a finite number", value)
        return made

    return schema, parse


def inlined(schema: Any, definitions: Schema) -> Any:
    """Replaces references, which would not resolve inside a tool's schema."""
    if isinstance(schema, list):
        return [inlined(item, definitions) for item in schema]
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        rest = dict(definitions)
        return inlined(rest.pop(schema["$ref"].rpartition("/")[2], {}), rest)
    return {key: inlined(item, definitions) for key, item in schema.items()} if isinstance(schema, dict) else schema
