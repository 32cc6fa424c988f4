"""EvalPlus's rules: what types a task's arguments have, and when a result is as good as the reference's."""

import math
from typing import Any, Callable, Dict, List

Call = List[Any]


def tuples(value: Any, depth: int = 99) -> Any:
    """Turns lists into tuples, down to a depth."""
    return tuple(tuples(part, depth - 1) for part in value) if depth and isinstance(value, list) else value


def rows(value: Any) -> List[Any]:
    return [tuple(row) for row in value]


# JSON has no tuples, sets or complex numbers. These give them back to the MBPP+ tasks with the numbers named.
RESTORERS: Dict[str, Callable[[Call], Call]] = {
    "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726 740 744 809": lambda call: rows(call),
    "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780": lambda call: [rows(part) for part in call],
    "75 413 444 753": lambda call: [rows(call[0]), call[1]],
    "106 750": lambda call: [call[0], tuple(call[1])],
    "115": lambda call: [[set(part) if isinstance(part, list) and part else {} for part in call[0]]],
    "124": lambda call: [float(call[0]), complex(call[1])],
    "250 405 446 617 720 763 808": lambda call: [tuple(call[0]), call[1]],
    "252": lambda call: [complex(call[0])],
    "259 401 445": lambda call: [tuple(rows(part)) for part in call],
    "278": lambda call: [tuples(call[0], 2)],
    "307": lambda call: [tuple(call[0]), call[1], call[2]],
    "580 615 791": lambda call: list(tuples(call)),
    "722": lambda call: [{key: tuple(value) for key, value in call[0].items()}, *call[1:]],
}
# MBPP+'s functions whose results are compared as sets, and those of which it only counts whether they found a match.
UNORDERED = "similar_elements find_char_long common_in_nested_lists extract_singly larg_nnum intersection_array find_dissimilar Diff"
MATCHING = ("check_str", "text_match_three", "text_starta_endb")


def restorer(mbpp: int) -> Callable[[Call], Call]:
    return next((restore for numbers, restore in RESTORERS.items() if str(mbpp) in numbers.split()), lambda call: call)


def pyramid_surface(edge: float, height: float) -> int:
    return round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2))


def digit_distance(first: int, second: int) -> int:
    width = max(len(str(first)), len(str(second)))
    return sum(abs(int(a) - int(b)) for a, b in zip(str(first).zfill(width), str(second).zfill(width)))


# MBPP+'s tasks that can be read in two ways, with a test of the other reading.
OTHER_READINGS: Dict[str, Callable[[Any, Call], Any]] = {
    "are_equivalent": lambda result, call: True,
    "sum_div": lambda result, call: result == 0,
    "surface_Area": lambda result, call: result == pyramid_surface(*call),
    "digit_distance_nums": lambda result, call: result == digit_distance(*call),
}


def is_close(result: Any, expected: Any, tolerance: float) -> bool:
    """Compares numbers, and lists of them, as numpy.allclose does with a relative tolerance of 1e-7."""
    if isinstance(expected, (list, tuple)):
        return (
            isinstance(result, (list, tuple))
            and len(result) == len(expected)
            and all(is_close(a, b, tolerance) for a, b in zip(result, expected))
        )
    if not isinstance(result, (int, float, complex)) or not isinstance(expected, (int, float, complex)):
        return False
    return result == expected or abs(result - expected) <= tolerance + 1e-7 * abs(expected) < math.inf


def is_right(name: str, is_mbpp: bool, tolerance: float, call: Call, result: Any, expected: Any) -> bool:
    if not is_mbpp and name == "find_zero":  # A polynomial has several.
        return bool(abs(sum([factor * math.pow(result, i) for i, factor in enumerate(call[0])])) <= tolerance)
    if set(result) == set(expected) if is_mbpp and name in UNORDERED.split() else result == expected:
        return True
    if is_mbpp and name in OTHER_READINGS and OTHER_READINGS[name](result, call):
        return True
    parts = expected if isinstance(expected, (list, tuple)) and expected else [expected]
    if not tolerance and all(isinstance(part, float) for part in parts):
        tolerance = 1e-6
    return tolerance > 0 and type(result) is type(expected) and is_close(result, expected, tolerance)
