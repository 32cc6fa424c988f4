"""Describes a file's public functions as tools, and carries out a model's calls of them."""

import inspect
import json
import linecache
import os
import re
import types
from typing import Any, Callable, Dict, List, Tuple

from reprise_user_load import as_json, finished
from reprise_user_types import EMPTY, SCALARS, BadArgument, Field, hints_of, record

HEADING = re.compile(r"(args|arguments|parameters|params):?", re.IGNORECASE)
SPHINX = re.compile(r":(param|type) +(?:[^:]* )?(\w+): *(.*)")
ENTRY = re.compile(r"[-* ]*(\w+) *(?:\(.*?\))?(?: *: *(.*))?")


def split_docstring(text: str) -> Tuple[str, Dict[str, str]]:
    """Returns the description without its part on parameters, and each one's own. It reads Google's, NumPy's and Sphinx's style."""
    kept: List[str] = []
    notes: Dict[str, List[str]] = {}
    lines = [*text.splitlines(), ""]
    style, note, depth = "", None, 0
    for line, following in zip(lines, lines[1:]):
        words, indent = line.strip(), len(line) - len(line.lstrip())
        underlined, sphinx, entry = following.strip().startswith("---"), SPHINX.fullmatch(words), ENTRY.fullmatch(words)
        if HEADING.fullmatch(words):
            style, note = "numpy" if underlined else "google", None
        elif sphinx:
            style, depth = "", indent
            note = notes.setdefault(sphinx[2], []) if sphinx[1] == "param" else []
            note.append(sphinx[3])
        elif note is not None and words and indent > depth:
            note.append(words)
        elif style and (not words or words.startswith("---")):
            continue
        elif (
            style
            and entry
            and not underlined
            and (note is None or indent == depth)
            and (entry[2] or indent or style == "numpy")
        ):
            note, depth = notes.setdefault(entry[1], []), indent
            note.append(entry[2] or "" if style == "google" else "")
        else:
            style, note = "", None
            kept.append(line)
    return "\n".join(kept).strip(), {name: " ".join(parts).strip() for name, parts in notes.items()}


class Tool:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function, self.signature = name, function, inspect.signature(function)
        description, notes = split_docstring(inspect.getdoc(function) or "")
        try:
            schema, self.read = record(self.fields())
        except (TypeError, NameError) as error:
            raise TypeError(
                f"{name}() cannot be a tool ({error}); a function whose name starts with _ is left out"
            ) from None
        for parameter, described in schema["properties"].items():
            if notes.get(parameter):
                described.setdefault("description", notes[parameter])
        self.definition = {"name": name, "description": description, "parameters": schema}

    def fields(self) -> List[Field]:
        """Only the model's parameters need an annotation that can be resolved."""
        given = [
            p
            for p in self.signature.parameters.values()
            if p.name != "task" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        if not given and set(self.signature.parameters) - {"task"}:
            raise TypeError("it names no parameter, as under a decorator that lacks functools.wraps")
        annotated = types.SimpleNamespace(
            __annotations__={p.name: p.annotation for p in given if p.annotation is not EMPTY}
        )
        hints = hints_of(annotated, getattr(inspect.unwrap(self.function), "__globals__", {}))
        by_default = {p.name: type(p.default) for p in given if type(p.default) in SCALARS and p.default is not None}
        return [(p.name, hints.get(p.name, by_default.get(p.name, EMPTY)), p.default) for p in given]

    def arguments(self, text: str) -> Dict[str, Any]:
        try:
            given = json.loads(text)
            json.dumps(given, ensure_ascii=False).encode()  # Half a surrogate pair breaks whatever encodes it later.
            arguments: Dict[str, Any] = self.read(given)
        except (ValueError, RecursionError) as error:
            raise BadArgument(f"{self.name}: the arguments cannot be read: {error}") from None
        except BadArgument as error:
            raise BadArgument(f"{self.name}: {error}") from None
        return arguments

    def call(self, text: str, task: Any) -> str:
        """Returns the function's result as the model is to read it."""
        arguments, parameters = self.arguments(text), self.signature.parameters
        if "task" in parameters:
            arguments["task"] = task
        positional = [arguments.pop(p.name, p.default) for p in parameters.values() if p.kind == p.POSITIONAL_ONLY]
        result = finished(self.function(*positional, **arguments))
        if isinstance(result, bytes):
            return result.decode(errors="replace")
        if result is None or isinstance(result, str):
            return result or ""
        try:
            return json.dumps(result, ensure_ascii=False, default=as_json)
        except TypeError:  # It has keys that JSON lacks.
            return repr(result)


def tools_of(module: types.ModuleType) -> List[Tool]:
    """Returns the functions that __all__ lists, or else the file's own public ones. A grader or a user is never one."""
    source = "".join(linecache.getlines(os.path.basename(module.__file__ or "")))
    defined = re.findall(
        r"^(?:async +)?def +(\w+)", source, re.MULTILINE
    )  # A decorator may have made them another module's.
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and callable(value) and not isinstance(value, type)
        if name in defined or (inspect.isfunction(value) and value.__module__ == module.__name__)
    ]
    functions = {name: getattr(module, name) for name in names}
    return [
        Tool(name, value) for name, value in functions.items() if callable(value) and not has_other_part(name, value)
    ]


def has_other_part(name: str, function: Callable[..., Any]) -> bool:
    if name not in ("grade", "respond"):
        return False
    parameters = list(inspect.signature(function).parameters)
    return bool({"completion", "messages"} & set(parameters)) or parameters[:1] == ["task"]
