"""Runs tests so that none passes unless one of its checks has run.

Test functions and classes that the tests only define are found and run, as pytest would.
"""

import ast
import contextlib
import importlib
import types
from typing import Any, Dict, List, NoReturn, Optional, Set, Union

from reprise_shares import TALLY, Tally, divide, share_line

FILE = "<tests>"
# The function that instrumented tests call: with "" at a check, and with its own name as a function starts.
NOTE = "_reprise_note"
# The function that they call in place of one of EXITS.
EXIT, EXITS = "_reprise_exit", ("sys.exit", "exit", "SystemExit")
# These would look for the tests elsewhere, and exit.
RUNNERS = ("unittest.main", "pytest.main")
# A candidate that shares this process may replace the built-in.
execute = exec
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Untested(Exception):
    """The tests cannot tell a right candidate from a wrong one. No candidate is to blame."""


class Done(SystemExit):
    """The tests themselves have exited with success."""


def end(code: Any = None) -> NoReturn:
    raise SystemExit(code) if code else Done


def called(node: ast.AST) -> str:
    """Returns the dotted name that a call, or a statement that is one, calls."""
    if isinstance(node, ast.Expr):
        node = node.value
    if not isinstance(node, ast.Call):
        return ""
    parts: List[str] = []
    node = node.func
    while isinstance(node, ast.Attribute):
        parts.insert(0, node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *parts])


def always_fails(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.Raise) or called(node).rpartition(".")[2] in ("fail", "exit")


def is_check(node: ast.stmt) -> bool:
    """Tells whether a statement decides, by itself, between going on and failing."""
    if isinstance(node, ast.Assert):
        return not isinstance(node.test, (ast.Constant, ast.Tuple))
    if isinstance(node, (ast.If, ast.Try)):
        branches = [node.body, node.orelse, *(handler.body for handler in getattr(node, "handlers", []))]
        return any(always_fails(statement) for branch in branches for statement in branch)
    if isinstance(node, (ast.Expr, ast.Raise)):
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.Call) and called(part) in EXITS:
                return any(not isinstance(code, ast.Constant) for code in part.args)
    calls = [item.context_expr for item in node.items] if isinstance(node, ast.With) else [node]
    return any(called(call).rpartition(".")[2].startswith(("assert", "raises")) for call in calls)


def note(text: str, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Expr(ast.Call(ast.Name(NOTE, ast.Load()), [ast.Constant(text)], [])), at)


def swallows(node: ast.stmt) -> bool:
    """Tells whether a statement catches a failed assertion in its body, and goes on."""
    for handler in node.handlers if isinstance(node, ast.Try) else []:
        caught = {getattr(part, "id", "") for part in ast.walk(handler.type)} if handler.type else {"Exception"}
        if caught & {"AssertionError", "Exception", "BaseException"}:
            return not any(isinstance(part, ast.stmt) and always_fails(part) for part in ast.walk(handler))
    return False


def instrument(body: List[ast.stmt], swallowed: bool = False) -> List[ast.stmt]:
    """Returns statements that report each check, and each function that starts."""
    result: List[ast.stmt] = []
    for node in body:
        if isinstance(node, (ast.Expr, ast.Raise)) and any(called(part) in RUNNERS for part in ast.walk(node)):
            result.append(ast.copy_location(ast.Pass(), node))
            continue
        if is_check(node) and not swallowed:
            result.append(note("", node))
        for part in [node, *getattr(node, "handlers", []), *getattr(node, "cases", [])]:
            for field in ("body", "orelse", "finalbody"):
                if getattr(part, field, None):
                    caught = swallowed or (field == "body" and swallows(part))
                    setattr(part, field, instrument(getattr(part, field), caught))
        if isinstance(node, DEFINITIONS):
            node.body.insert(1 if ast.get_docstring(node) else 0, note(node.name, node))
        result.append(node)
    return result


def rewrite(tree: ast.Module) -> None:
    """Instruments tests, opens a block for "__main__" that tests something, and takes over their exits."""
    defined = {node.name for node in tree.body if isinstance(node, DEFINITIONS)}
    for node in tree.body:
        if isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test):
            parts = [part for statement in node.body for part in ast.walk(statement)]
            if any(called(part) in defined or (isinstance(part, ast.stmt) and is_check(part)) for part in parts):
                node.test = ast.Constant(True)
    tree.body = instrument(tree.body)
    for part in ast.walk(tree):
        if isinstance(part, ast.Call) and called(part) in EXITS:
            part.func = ast.Name(EXIT, ast.Load())


def call(name: str, test: Any) -> None:
    signature = importlib.import_module("inspect").signature(test)
    try:
        signature.bind()
    except TypeError:
        raise Untested(f"the tests define {name}{signature}, but never call it") from None
    result = test()
    if isinstance(result, types.CoroutineType):
        importlib.import_module("asyncio").run(result)


def run_case(case: Any, tally: Optional[Tally]) -> int:
    """Runs a unittest.TestCase, and returns how many tests ran. Tests that have run it themselves may have ignored the result."""
    unittest = importlib.import_module("unittest")
    result, tests = unittest.TestResult(), unittest.defaultTestLoader.loadTestsFromTestCase(case)
    result.failfast, total = tally is None, tests.countTestCases()
    tests.run(result)
    faults = [(getattr(test, "test_case", test).id(), trace) for test, trace in result.errors + result.failures]
    error = AssertionError(f"{faults[0][0].rpartition('.')[2]}: {faults[0][1][-1000:].strip()}") if faults else None
    if tally is not None:
        tally.add(max(result.testsRun - len(dict(faults)), 0), max(total, len(dict(faults))), error)
    elif error:
        raise error
    return int(result.testsRun)


class Tests:
    """Compiled tests. Plain ones are known to run a check and to define no test of their own.

    With fraction, they go on after a failure, and count.
    """

    def __init__(self, source: Union[str, ast.Module], plain: bool, fraction: bool = False) -> None:
        self.plain, self.tally = plain and not fraction, Tally(Done, Untested) if fraction else None
        if self.plain:
            self.code = compile(source, FILE, "exec")
            return
        self.tree = ast.parse(source, FILE) if isinstance(source, str) else source
        if fraction:
            divide(self.tree, is_check)
        rewrite(self.tree)
        self.code = compile(ast.fix_missing_locations(self.tree), FILE, "exec")

    def run(self, names: Dict[str, Any]) -> None:
        """Raises what the first failing test raises, or Untested."""
        if self.plain:
            execute(self.code, names)
            return
        noted: Set[str] = set()
        names[NOTE], names[EXIT], names[TALLY] = noted.add, end, self.tally
        with contextlib.suppress(Done):
            execute(self.code, names)
        for node in self.tree.body:
            if isinstance(node, DEFINITIONS) and node.name.startswith("test") and node.name not in noted:
                with self.tally or contextlib.nullcontext():
                    call(node.name, names[node.name])
            elif isinstance(node, ast.ClassDef):
                self.run_class(names[node.name], noted)
        if self.tally and self.tally.error is not None:
            raise self.tally.error
        if "" not in noted:
            raise Untested("the tests ran to their end without checking anything")

    def share(self, error: BaseException) -> str:
        """Returns the line that tells how many tests passed, if all were counted before run raised this error."""
        return share_line(self.tally.passed, self.tally.total) if self.tally and error is self.tally.error else ""

    def run_class(self, cls: Any, noted: Set[str]) -> None:
        if any(base.__module__ == "unittest.case" for base in getattr(cls, "__mro__", ())):
            run_case(cls, self.tally)
        elif getattr(cls, "__name__", "").startswith("Test"):
            for name in [name for name in dir(cls) if name.startswith("test") and name not in noted]:
                instance = cls()
                if hasattr(instance, "setup_method"):
                    raise Untested(f"the tests define {cls.__name__}, which needs pytest to run it")
                with self.tally or contextlib.nullcontext():
                    call(name, getattr(instance, name))
