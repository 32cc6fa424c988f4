"""Makes every test function in the given files fail at once. It runs on Python 2.7 and later."""

import ast
import sys

if sys.version_info >= (3, 5):  # noqa: UP036
    FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
else:
    FUNCTIONS = (ast.FunctionDef,)


def sabotage(name):
    # type: (str) -> None
    with open(name, "rb") as file:
        source = file.read()
    lines = source.splitlines(True)
    starts = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, FUNCTIONS) and node.name.startswith("test"):
            # A docstring stays first, as unittest names a test by it.
            body = node.body[ast.get_docstring(node) is not None :]
            if body:
                first = body[0]
                line = min(part.lineno for part in [first] + getattr(first, "decorator_list", []))
                starts.append((line - 1, first.col_offset))
    for line, column in sorted(starts, reverse=True):
        before, statement = lines[line][:column], lines[line][column:]
        if column > 0 and not before.strip():
            lines.insert(line, before + b"raise AssertionError\n")
        elif column > 0 and before.rstrip().endswith((b":", b";")):
            lines[line] = before + b"raise AssertionError; " + statement
    source = b"".join(lines)
    ast.parse(source)
    with open(name, "wb") as file:
        file.write(source)


for argument in sys.argv[1:]:
    try:
        sabotage(argument)
    except (EnvironmentError, SyntaxError, ValueError):  # noqa: UP024 (Python 2 has IOError apart)
        continue  # Some files are deleted by the test patch, or are malformed on purpose.
