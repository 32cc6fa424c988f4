"""Divides the names that a prompt defines between the task and the candidate.

What the prompt has finished is the task's: the tests use the judge's copy, which the candidate cannot
change. What it leaves to be written, and its state, are the candidate's.
"""

import ast
import builtins
from typing import Any, Dict, List, Set

from reprise_objects import HOME
from reprise_tests import DEFINITIONS

# The function that rewritten tests call to get the candidate's value of a name.
THEIRS = "_reprise_theirs"


def names_in(node: ast.AST) -> Set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def is_stub(node: ast.AST) -> bool:
    """Tells whether a function, or a method of a class, is left to be written."""
    if isinstance(node, ast.ClassDef):
        return not any(word in ast.dump(base) for base in node.bases for word in ("ABC", "Protocol")) and any(
            map(is_stub, node.body)
        )
    if not isinstance(node, DEFINITIONS) or any("abstract" in ast.dump(part) for part in node.decorator_list):
        return False
    return all(
        isinstance(statement, ast.Pass)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        or (isinstance(statement, ast.Raise) and "NotImplementedError" in names_in(statement))
        for statement in node.body
    )


def is_state(name: str, value: Any) -> bool:
    """Tells whether a variable starts empty, and so is there to be changed."""
    if isinstance(value, (list, dict, set)) or type(value).__name__ == "deque":
        return not value or (isinstance(value, dict) and not any(value.values()))
    return not name.isupper() and type(value) in (int, float, str, bool, type(None)) and not value


class Prompt:
    """The division for one attempt. redefined names what the completion defines anew and the tests mention.

    theirs holds the candidate's names and asked the classes among them. checked holds the task's names
    for which a check against literals alone is a check of the candidate's version.
    """

    def __init__(self, source: str, tests: ast.Module, names: Dict[str, Any], entry: str, redefined: List[str]) -> None:
        body = ast.parse(source).body
        definitions = {node.name: node for node in body if isinstance(node, (*DEFINITIONS, ast.ClassDef))}
        targets = [
            target
            for node in body
            if isinstance(node, (ast.Assign, ast.AnnAssign))
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        ]
        variables = {name for target in targets for name in names_in(target) if name in names}
        classes = [node for node in ast.walk(tests) if isinstance(node, ast.ClassDef)]
        extended = {name for node in classes for base in node.bases for name in names_in(base)}
        self.theirs = {entry, *[name for name in variables if is_state(name, names[name])]}
        for name, node in definitions.items():
            if not isinstance(node, ast.ClassDef):
                unfinished = is_stub(node)
            else:
                unfinished = is_stub(node) and name not in extended and (name in redefined or node is body[-1])
                unfinished = unfinished or any(names_in(base) & self.theirs for base in node.bases)
            if unfinished:
                self.theirs.add(name)
        self.asked = {name for name in self.theirs if isinstance(definitions.get(name), ast.ClassDef)}
        own = (definitions.keys() | variables) - self.theirs
        # A function that uses the candidate may be a test itself.
        alone = {name for name in redefined if name in own and not self.reaches_theirs(name, definitions)}
        self.checked = {name for name in own if name in variables or name in alone}
        self.shared = [path for name in sorted(own) if name in names for path in paths(name, names[name])]

    def reaches_theirs(self, name: str, definitions: Dict[str, Any]) -> bool:
        reached = [name]
        for each in reached:
            reached += names_in(definitions[each]).difference(reached) if each in definitions else []
        return not self.theirs.isdisjoint(reached)

    def redirect(self, tests: ast.Module) -> None:
        """Gives the candidate's version to each assertion that has only one of checked, literals and built-ins."""
        rebound = {p.id for p in ast.walk(tests) if isinstance(p, ast.Name) and not isinstance(p.ctx, ast.Load)}
        rebound |= {p.arg for p in ast.walk(tests) if isinstance(p, ast.arg)}
        rebound |= {p.name for p in ast.walk(tests) if isinstance(p, (*DEFINITIONS, ast.ClassDef))}
        for node in ast.walk(tests):
            if isinstance(node, ast.Assert):
                used = names_in(node.test) - (vars(builtins).keys() - self.theirs - rebound)
                if len(used) == 1 and used <= self.checked - rebound:
                    node.test = Redirect(used.pop()).visit(node.test)


class Redirect(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self.name = name

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id != self.name:
            return node
        return ast.copy_location(ast.Call(ast.Name(THEIRS, ast.Load()), [ast.Constant(node.id)], []), node)


def paths(path: str, value: Any) -> List[str]:
    """Names a value if it has an identity to keep, and the classes nested in it."""
    if not isinstance(value, type):
        return [path] if type(value).__module__ == HOME or type(value) is object or callable(value) else []
    inner = [(name, part) for name, part in vars(value).items() if isinstance(part, type)]
    nested = [paths(f"{path}.{name}", part) for name, part in inner if part.__qualname__ == f"{path}.{name}"]
    return [path, *[each for found in nested for each in found]] if value.__module__ == HOME else []
