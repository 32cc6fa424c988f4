import json
import os
import random
import sys
import unittest

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "python"))

from reprise_user_load import load
from reprise_user_tools import split_docstring, tools_of
from reprise_user_types import BadArgument

SOURCE = """
from __future__ import annotations
import dataclasses, datetime, enum, functools
from os.path import join
from typing import Annotated, Literal, Optional, TypedDict

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass
class Point:
    x: int
    y: float = 0.0

class Filter(TypedDict, total=False):
    name: str

def every(a: int, /, b: Annotated[str, "A word."], task, c: list[Point] = (), d: Colour | None = None, e: Literal["x", "y"] = "x",
          f: dict[str, bool] = {}, g: tuple[int, str] = (0, ""), h: Optional[datetime.date] = None, i=3, j: set[int] = (), k: Filter = {}):
    return repr((a, b, task, c, d, e, f, g, h, i, j, k))

async def later(x: float):
    return {"x": x, "point": Point(1), "set": {2, 1}, "rows": iter([(1, None)])}

@functools.lru_cache
def cached(x: int, task: Unknown = None) -> Unknown:
    return None

def _hidden(): pass
def respond(task, messages): pass
"""
TOOLS = {tool.name: tool for tool in tools_of(load("shop.py", SOURCE))}


class Tools(unittest.TestCase):
    def test_only_the_files_public_functions_are_tools(self):
        self.assertEqual(list(TOOLS), ["every", "later", "cached"])

    def test_the_schema_follows_the_annotations(self):
        schema = TOOLS["every"].definition["parameters"]
        self.assertEqual(schema["required"], ["a", "b"])
        self.assertEqual("".join(schema["properties"]), "abcdefghijk")
        self.assertEqual(schema["properties"]["b"], {"type": "string", "description": "A word."})
        self.assertEqual(schema["properties"]["c"]["items"]["required"], ["x"])
        self.assertEqual(schema["properties"]["e"], {"type": "string", "enum": ["x", "y"], "default": "x"})
        self.assertEqual(schema["properties"]["i"], {"type": "integer", "default": 3})

    def test_values_become_what_is_annotated(self):
        given = {
            "a": 1.0,
            "b": "w",
            "c": [{"x": 2}],
            "d": "red",
            "e": None,
            "g": [1, "s"],
            "h": "2024-02-29",
            "j": [1, 1],
            "z": None,
        }
        self.assertEqual(
            TOOLS["every"].call(json.dumps(given), "row"),
            "(1, 'w', 'row', [Point(x=2, y=0.0)], <Colour.RED: 'red'>, 'x', {}, (1, 's'), datetime.date(2024, 2, 29), 3, {1}, {})",
        )
        result = {"x": 2.0, "point": {"x": 1, "y": 0.0}, "set": [1, 2], "rows": [[1, None]]}
        self.assertEqual(TOOLS["later"].call('{"x": 2}', None), json.dumps(result))
        self.assertEqual(TOOLS["cached"].call('{"x": 2}', None), "")

    def test_a_bad_argument_is_named(self):
        for text, want in {
            '{"b": "w"}': 'needs "a"',
            '{"a": true, "b": "w"}': '"a" must be an integer, not true',
            '{"a": 1, "b": "w", "c": [{"x": "1"}]}': '"c" at 0 "x" must be an integer',
            '{"a": 1, "b": "w", "h": "soon"}': '"h" is not valid',
            '{"a": 1, "b": "\\ud800"}': "cannot be read",
            '{"a": 1, "b": "w", "c": ' + "[" * 9000 + "]" * 9000 + "}": "every: ",
        }.items():
            with self.assertRaises(BadArgument) as caught:
                TOOLS["every"].call(text, None)
            self.assertIn(want, str(caught.exception))

    def test_no_arguments_raise_anything_else(self):
        draw = random.Random(1)

        def value(depth):
            choices = [None, True, 0, -1, 1.5, 10**400, "", "x", "red", "2024-01-01"]
            if depth:
                choices += [
                    [value(depth - 1) for _ in range(draw.randrange(3))],
                    {draw.choice("xy"): value(depth - 1)},
                ] * 3
            return draw.choice(choices)

        taken = 0
        for _ in range(3000):
            try:
                TOOLS["every"].call(json.dumps({"a": 1, "b": "w", draw.choice("abcdefghijkl"): value(2)}), None)
                taken += 1
            except BadArgument:
                pass
        self.assertTrue(300 < taken < 2700, taken)

    def test_each_style_of_docstring(self):
        for text in [
            "Adds.\n\nArgs:\n    a (int): The first,\n        note: small.\n    task: Hidden.\n    b: The second.\n\nReturns:\n    A sum.",
            "Adds.\n\n:param int a: The first,\n    note: small.\n:type a: int\n:param task: Hidden.\n:param b: The second.\nReturns:\n    A sum.",
            "Adds.\n\nParameters\n----------\na : int\n    The first,\n    note: small.\ntask\n    Hidden.\nb : int\n    The second.\n\nReturns\n-------\nA sum.",
        ]:
            description, notes = split_docstring(text)
            self.assertEqual(notes, {"a": "The first, note: small.", "task": "Hidden.", "b": "The second."}, text)
            self.assertRegex(description, r"^Adds.\n\nReturns[^H]*A sum.$")


if __name__ == "__main__":
    unittest.main()
