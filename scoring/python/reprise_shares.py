"""Divides a test program into tests, so that one can fail and the rest be counted.

A test is a statement that checks something, with the plain statements before it, or one round of a loop
that does. Those of check() count one by one, and any other function counts as one.
"""

import ast
from typing import Callable, List, Optional, Set

from reprise_run import FAILED, OUT_OF_MEMORY, lacks_module

# The exit code of tests that all ran, or count as failed, and of which some failed. Their output ends with share_line.
PARTLY = 44
# The name by which divided tests know their Tally.
TALLY = "_reprise_tally"
DECLARATIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Global)


def share_line(passed: int, total: int) -> str:
    return f"\n\x1eshare: {passed} {total}\n"


def failure_code(error: BaseException, share: str) -> int:
    return PARTLY if share else OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED


class Tally:
    """Counts the blocks that it surrounds, and keeps the first error of those that fail. It lets the errors in passing by."""

    def __init__(self, *passing: type) -> None:
        self.passing = passing
        self.passed = self.total = 0
        self.error: Optional[BaseException] = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: Optional[BaseException], _traceback: object) -> bool:
        if error is not None and (isinstance(error, self.passing) or lacks_module(error)):
            return False
        self.add(int(error is None), 1, error)
        return True

    def add(self, passed: int, total: int, error: Optional[BaseException]) -> None:
        self.passed, self.total = self.passed + passed, self.total + total
        if self.error is None:
            self.error = error


def names_called(node: ast.AST) -> Set[str]:
    return {part.func.id for part in ast.walk(node) if isinstance(part, ast.Call) and isinstance(part.func, ast.Name)}


def divide(tree: ast.Module, is_check: Callable[[ast.stmt], bool]) -> None:
    """Puts each test of a program into a with statement."""
    checkers: Set[str] = set()

    def checks(node: ast.AST) -> bool:
        return any(isinstance(part, ast.stmt) and is_check(part) for part in ast.walk(node)) or bool(names_called(node) & checkers)

    def counted(body: List[ast.stmt]) -> ast.stmt:
        return ast.copy_location(ast.With([ast.withitem(ast.Name(TALLY, ast.Load()), None)], body), body[0])

    def block(body: List[ast.stmt]) -> List[ast.stmt]:
        result: List[ast.stmt] = []
        start = 0
        for node in body:
            result.append(node)
            if isinstance(node, ast.FunctionDef) and node.name == "check":
                node.body = block(node.body)
            elif isinstance(node, DECLARATIONS):
                checkers.update([node.name] if isinstance(node, ast.FunctionDef) and checks(node) else [])
            elif isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test):
                node.body = block(node.body)
            elif isinstance(node, ast.For) and checks(node):
                node.body = [counted(node.body)]
            elif checks(node):
                result[start:] = [counted(result[start:])]
            elif "check" not in names_called(node):
                continue
            start = len(result)
        return result

    tree.body = block(tree.body)
