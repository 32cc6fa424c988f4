"""The two roles of isolated grading: the candidate, and the judge, which runs the tests."""

import _signal
import ast
import builtins
import collections
import decimal
import fractions
import importlib
import os
import re
import sys
from typing import Any, Dict, NoReturn, Set

from reprise_access import UNLIMITED, is_open, limited
from reprise_handles import Mirror, is_theirs
from reprise_link import Link
from reprise_objects import HOME, find
from reprise_prompt import THEIRS, Prompt
from reprise_run import (
    BROKEN,
    FAILED,
    PASSED,
    UNTESTED,
    Request,
    exit_now,
    explain,
    finish,
    lacks_module,
    load,
    new_home,
    run_prefix,
)
from reprise_shares import failure_code
from reprise_tests import FILE, Tests, Untested

# Names that tests take from the candidate's imports. They get the real thing instead.
WELL_KNOWN = {
    **{name: getattr(collections, name) for name in ("Counter", "OrderedDict", "defaultdict", "deque")},
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
}
# Its group matches a comparison by identity. The rest skips strings and comments.
IDENTITY = re.compile(r""""[^"\n]*"|'[^'\n]*'|#.*|( is (?!(?:not +)?(?:None|True|False)\b)|\.assertIs(?:Not)?\(|[ (]id\()""")
OTHER_MODULES = {"np": "numpy", "numpy": "numpy", "pytest": "pytest"}
STANDARD_MODULES = getattr(
    sys, "stdlib_module_names", "typing math re string itertools functools heapq bisect copy operator sys collections cmath".split()
)

candidate_home, judge_home = new_home(), new_home()
candidate_names, judge_names = vars(candidate_home), vars(judge_home)


def look_up(name: str) -> Any:
    if name not in candidate_names:
        raise NameError(f"name {name!r} is not defined")
    return candidate_names[name]


def start(request: Request) -> Any:
    load(request, candidate_names)
    for line in request.get("imports", ()):
        try:
            exec(line, candidate_names)
        except Exception:  # noqa: S112 The judge reports it.
            continue
    return look_up(request["entry_point"])


def bind(link: Link, home: Any, paths: Any) -> None:
    for index, path in enumerate(paths):
        link.table.bind(index, find(home, path))


to_judge: Link = Link(
    False,
    {**UNLIMITED, "start": start, "name": look_up, "bind": lambda *paths: bind(to_judge, candidate_home, paths)},
    lambda _: exit_now(0),
)


def candidate(request: Request) -> None:
    sys.modules[HOME] = candidate_home
    try:
        to_judge.serve(to_judge.carry_out("start", [request]))
    finally:
        exit_now(0)


def end(code: int, message: str = "") -> NoReturn:
    """Repeats the link's note, which tests that print a lot may have pushed out of the output."""
    finish(code, message + to_candidate.apart)


def check_lending(value: Any) -> None:
    """Ends the grading if the tests, unasked, hand over an object that the candidate may not use."""
    to_candidate.note(f"a {type(value).__name__} stayed in the tests' process")
    if to_candidate.depth == 0 and not is_open(value) and not callable(value):
        end(UNTESTED, f"the tests pass a {type(value).__module__}.{type(value).__name__}, which cannot leave their process")


def lost(why: str) -> NoReturn:
    """The link itself may be the cause, and the reference will show that."""
    to_candidate.note(why)
    end(FAILED, why)


to_candidate = Link(True, {}, lost)
to_candidate.operations, to_candidate.lending = limited(to_candidate), check_lending


class Builtins(Dict[str, Any]):
    """The last place where the tests look for a name. Behind it is the candidate.

    theirs holds the names that the task gives to the candidate, and asked the classes among them.
    """

    tests = ""
    theirs: Set[str] = set()  # noqa: RUF012
    asked: Set[str] = set()  # noqa: RUF012

    def __missing__(self, name: str) -> Any:
        if name in self.theirs:
            return self.fetch(name)
        if name in WELL_KNOWN:
            return WELL_KNOWN[name]
        # It means the module only if the tests take from it something that the module has.
        is_module = name in STANDARD_MODULES or name in OTHER_MODULES
        used = re.findall(rf"(?<![\w.]){name}\s*\.\s*(\w+)", self.tests) if is_module else []
        if used:
            module = importlib.import_module(OTHER_MODULES.get(name, name))
            if any(hasattr(module, attribute) for attribute in used):
                self[name] = module
                return module
        return self.fetch(name)

    def fetch(self, name: str) -> Any:
        return self.take(name, to_candidate.ask("name", name))

    def take(self, name: str, value: Any) -> Any:
        if name in self.asked and isinstance(value, Mirror) and value not in to_candidate.asked_classes:
            to_candidate.asked_classes.append(value)
        return value


fallback = judge_names["__builtins__"] = Builtins(vars(builtins))


def divide(request: Request, prefix: str) -> Any:
    """Returns the tests of a task whose prompt defines more than the entry point, and what both sides have."""
    tree = ast.parse(request["tests"], FILE)
    prompt = Prompt(prefix, tree, judge_names, request["entry_point"], request.get("redefined", []))
    prompt.redirect(tree)
    fallback[THEIRS] = fallback.fetch
    fallback.asked = prompt.asked.union(request.get("classes", ())).difference(prompt.shared)
    fallback.theirs = prompt.theirs | fallback.asked
    for name in prompt.theirs:
        judge_names.pop(name, None)
        fallback.pop(name, None)
    for name in request.get("redefined", ()):
        if name not in fallback.theirs and (name in judge_names or name in fallback or name in WELL_KNOWN):
            to_candidate.note(f"the tests did not use the candidate's {name}")
    return ast.fix_missing_locations(tree), prompt.shared


def judge(request: Request) -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    sys.modules[HOME], fallback.tests = judge_home, request["tests"]
    link, name = to_candidate, request["entry_point"]
    try:
        prefix = run_prefix(request.get("prefix", ""), judge_names)
        source, shared = divide(request, prefix) if "divide" in request else (request["tests"], ())
        tests = Tests(source, "plain" in request, "fraction" in request)
    except Exception as error:
        finish(BROKEN, f"the task's own code does not run: {error!r}")
    try:
        entry = judge_names[name] = fallback.take(name, link.wait())
        if shared:
            link.ask("bind", *shared)
            bind(link, judge_home, shared)
        before = link.messages
        tests.run(judge_names)
        if is_theirs(entry) and link.messages == before:
            raise Untested("the tests ran to their end without using the candidate")
    except Untested as error:
        end(UNTESTED, str(error))
    except BaseException as error:
        failed(error, request, tests.share(error))
    end(PASSED)


def failed(error: BaseException, request: Request, share: str) -> NoReturn:
    link = to_candidate
    if lacks_module(error) and not link.table.numbers.get(id(error), 0) % 2:
        end(BROKEN, f"the tests need a module that the image lacks: {error}")
    message = explain(error, request["tests"])
    if isinstance(error, (OSError, EOFError)):
        link.note("the two processes share no files or streams")
    elif isinstance(error, NameError) and message.rpartition("name '")[2].partition("'")[0] in judge_names:
        link.note("the candidate used a name that the tests define")
    elif any(entry.kind.name.endswith(("_keys", "_values", "_items")) for entry in link.table.entries.values()):
        link.note("a view of a dict was copied")
    elif any(IDENTITY.findall(request["tests"])):
        link.note("text and numbers lose their identity between the two processes")
    elif "divide" in request and "variables" in request:
        link.note("each process has its own copy of the prompt's variables")
    end(failure_code(error, share), message + share)


def rehearse() -> None:
    """Has Python fill its caches for compiling and for the link, which every fork would do again."""
    asking, answering = Link(True, {}, lambda why: finish(BROKEN, why)), Link(False, UNLIMITED, lambda why: finish(BROKEN, why))
    answering.incoming, asking.outgoing = os.pipe()
    asking.incoming, answering.outgoing = os.pipe()
    names: Dict[str, Any] = {"__name__": HOME}
    for _ in range(12):
        load({"prefix": "from typing import List\ndef f(xs: List[int], y):\n", "code": "    return [x + 1 for x in xs]"}, names)
        Tests("assert f([], 0) == []", plain=True).run(names)
        answering.send("value", [names["f"]], [])
        asking.send("call", [asking.wait(), 2, [1, 2.5], ("a", {})], [])
        verb, values, numbers = answering.receive()
        answering.send(*answering.carry_out(verb, values), numbers)
        asking.wait()
    for descriptor in (answering.incoming, answering.outgoing, asking.incoming, asking.outgoing):
        os.close(descriptor)
